"""The first network, and the corrector that refines its prediction in several rounds."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

import eitbench

from .features import create_features
from .field import PolarGrid, count_sector_outputs
from .network import SectorNetwork
from .settings import CorrectedSettings
from .updates import PENALTIES, UpdateProblem, UpdateRule

ANGLE_COUNT, RADIUS_COUNT = 96, 16  # of the polar grid on which the corrector receives updates
UPDATE_UNIT = 0.05  # the change of log σ up to which the asinh compression is linear
INITIAL_CORRECTION_SCALE = 0.1  # of the corrector's output weights, so that it starts near zero
NOISE_CHANNELS = 16  # random inputs of each sector, which make a posterior's draws differ

#: Returns standard normal numbers (batch, *shape).
NoiseSource = Callable[..., Tensor]


class Cascade(nn.Module):
    """Both networks. A field is (batch, sectors, outputs), as `PolarGrid` interpolates it."""

    points: Tensor

    def __init__(self, train: eitbench.TrainingSet, settings: CorrectedSettings) -> None:
        super().__init__()
        grid = PolarGrid(train.setup)
        self.readout = eitbench.Readout.of(train, grid.interpolate_fields, settings.posterior)
        self.features = create_features(train, settings)
        self.noise_channels = NOISE_CHANNELS if settings.posterior else 0
        sectors, oriented = self.features.sectors, not train.symmetric
        outputs = count_sector_outputs(sectors)
        inputs = self.features.size + self.noise_channels
        self.first = SectorNetwork(
            sectors, inputs, outputs, settings.width, settings.blocks, oriented
        )
        if not settings.rounds:
            return

        self.update_rule = UpdateRule(train, settings.readings) if settings.readings else None
        angles = ANGLE_COUNT // sectors
        self.register_buffer("points", grid.make_points(sectors * angles, RADIUS_COUNT))
        image_count = 1 + len(PENALTIES) if self.update_rule else 1
        inputs = (
            outputs + image_count * angles * RADIUS_COUNT + settings.width + self.noise_channels
        )
        self.corrector = SectorNetwork(
            sectors, inputs, outputs, settings.corrector_width, settings.corrector_blocks, oriented
        )
        self.corrector.head.weight.data *= INITIAL_CORRECTION_SCALE
        self.corrector.head.bias.data.zero_()

    def forward(
        self,
        observed: eitbench.Observations,
        view: eitbench.Symmetry | None,
        rounds: int,
        noise: NoiseSource,
    ) -> Tensor:
        """Return the field after all rounds, for the samples as `view` transforms them."""
        transformed = view.observations(observed) if view else observed
        field, hidden = self.predict_initial_field(self.features(transformed), noise)
        fields = [field, *self.correct_field(field, hidden, observed, view, rounds, noise)]
        return fields[-1]

    def predict_initial_field(self, features: Tensor, noise: NoiseSource) -> tuple[Tensor, Tensor]:
        """Return the first network's field, and the hidden state that it was decoded from."""
        hidden = self.first.encode_sectors(self._append_noise(features, noise))
        return self.first.decode_sectors(hidden), hidden

    def correct_field(
        self,
        field: Tensor,
        hidden: Tensor,
        observed: eitbench.Observations,
        view: eitbench.Symmetry | None,
        rounds: int,
        noise: NoiseSource,
    ) -> Iterator[Tensor]:
        """Yield the field after each round. No gradient passes from one round to the next.

        The networks work on the samples as `view` transforms them. The solver's mesh cannot be
        transformed, so `observed` must be the original samples.
        """
        problem = UpdateProblem(observed, self.update_rule) if rounds and self.update_rule else None
        for _ in range(rounds):
            field = field.detach()
            with torch.autocast(observed.device.type, enabled=False):
                log_sigma, variance = self.readout.belief((field, view), observed)
                maps = log_sigma[:, None]
                if problem:
                    updates = (problem.solve_updates(log_sigma, variance) / UPDATE_UNIT).asinh()
                    maps = torch.cat([maps, updates], dim=1)
                solver_features = self._sample_sectors(maps, observed.setup, view)
            inputs = torch.cat([field, solver_features, hidden], dim=2)
            field = field + self.corrector(self._append_noise(inputs, noise))
            yield field

    def _sample_sectors(
        self, maps: Tensor, setup: eitbench.Setup, view: eitbench.Symmetry | None
    ) -> Tensor:
        """Interpolate (batch, maps, elements) at each sector's points, after the transformation."""
        batch_size, map_count, _ = maps.shape
        transformation = view.plane.repeat_interleave(map_count, dim=0) if view else None
        images = setup.to_image(maps.flatten(0, 1))
        values = eitbench.sample_images(images, self.points, transformation, setup.domain)
        return values.view(batch_size, map_count, -1).mT.reshape(
            batch_size, self.features.sectors, -1
        )

    def _append_noise(self, inputs: Tensor, noise: NoiseSource) -> Tensor:
        if not self.noise_channels:
            return inputs
        return torch.cat([inputs, noise(self.features.sectors, self.noise_channels)], dim=2)
