"""The entry points that reconstruct images from measurements and a reference."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eitbench.domain.domain import Domain
from eitbench.errors import UsageError
from eitbench.imaging.geometry import GeometryOptions
from eitbench.imaging.inputs import load_inputs
from eitbench.imaging.inversion.gauss_newton import DifferenceSolver
from eitbench.imaging.model.forward_model import ForwardModel
from eitbench.imaging.quality.report import Quality
from eitbench.imaging.quality.screening import ScreenedData, screen_recording
from eitbench.imaging.readers import Sources
from eitbench.imaging.readers.options import ReadOptions
from eitbench.imaging.recording import check_electrode_count

if TYPE_CHECKING:
    from eitbench.models.model import Model, Pipeline

# The names of the built-in solver, including those that it has on the leaderboard.
IS_LINEAR_BY_NAME = {
    "linear": True,
    "nonlinear": False,
    "gauss-newton:linear": True,
    "gauss-newton": False,
}
# Notes warn of a reference misfit or a residual above these values.
MAX_HOMOGENEOUS_MISFIT, MAX_ACCURATE_MISFIT, MAX_SIGNAL_RESIDUAL = 0.1, 0.3, 0.8
MAX_PLAUSIBLE_RECIPROCITY_ERROR = 0.5
MAX_RESIDUAL_EXCESS = 0.25  # of a benchmark method's residual over the default solver's


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """Images of a recording, with its quality report and its geometry.

    Attributes:
        image: The conductivity relative to the reference, and 0 outside the domain. Its shape is
            (128, 128) for one frame, or (frames, 128, 128), in float32, for several.
        quality: The figures of merit, the excluded readings and the notes.
        method: The name of the method that made the image.
        domain: The outline, the mesh and the pixel grid.
        electrodes: The x and y of each electrode, of shape (electrodes, 2).
        times: The time of each frame in seconds, if the file states a frame rate.
    """

    image: np.ndarray
    quality: Quality
    method: str
    domain: Domain
    electrodes: np.ndarray
    times: np.ndarray | None = None

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Collect the arrays that `eitbench reconstruct --out` writes.

        Returns:
            `image`, `electrodes` and, if known, `times`; and for each pixel its `x`, its `y` and
            the `mask` of the domain, of shape (128, 128).
        """
        x, y = np.moveaxis(self.domain.pixels, -1, 0)
        arrays = {
            "image": self.image,
            "mask": self.domain.inside,
            "x": x,
            "y": y,
            "electrodes": self.electrodes,
        }
        return arrays if self.times is None else arrays | {"times": self.times}

    def report(self) -> str:
        """Format the quality report.

        Returns:
            One line with the figures of merit, and one for each note.
        """
        return "\n".join([str(self.quality), *(f"note: {note}" for note in self.quality.notes)])


def reconstruct(file: Sources, reference: Sources | None = None, **options: Any) -> np.ndarray:
    """Reconstruct images, and print their quality report on standard error.

    Args:
        file: The measurements: a path, an array, or a list of them.
        reference: The reference measurements, in the same forms, or `"mean"` or `"model"`.
        **options: The keyword arguments of `reconstruction`.

    Returns:
        The conductivity relative to the reference, of shape (128, 128) or (frames, 128, 128).

    Raises:
        UsageError: If an input is invalid, or if no conductivity explains the data.
        MethodFailed: If the selected `method` raises an exception.
    """
    result = reconstruction(file, reference, **options)
    print(result.report(), file=sys.stderr)
    return result.image


def reconstruction(
    file: Sources,
    reference: Sources | None = None,
    *,
    array: str | None = None,
    reference_array: str | None = None,
    reference_frames: str | slice | None = None,
    electrodes: int | None = None,
    first_electrode: float | None = None,
    clockwise: bool | None = None,
    electrode_width: float | None = None,
    electrode_positions: str | Path | None = None,
    outline: str | Path | None = None,
    protocol: str | Path | None = None,
    drop_electrode: int | Collection[int] = (),
    method: "str | Path | Model | Pipeline | None" = None,
    preset: str = "quick",
    noise: float | None = None,
    workspace: str | Path | None = None,
) -> Reconstruction:
    """Validate measurements against a reference, and reconstruct the relative conductivity.

    Args:
        file: The measurements: a path, an array, or a list of them.
        reference: The reference measurements, in the same forms, whose frames are averaged.
            `"mean"` selects the frames of `file`, and is implied by `reference_array` or
            `reference_frames`. `"model"` simulates a homogeneous domain with one fitted gain.
        array: The variable, sheet or column of `file` that holds the values.
        reference_array: The same for the reference.
        reference_frames: The frames of the reference to average: a slice, or its text `"A:B"`.
        electrodes: The number of electrodes. By default it is that of the data.
        first_electrode: The direction of electrode 1 in degrees: 0 is right, and 90 is up.
        clockwise: Whether the electrode numbers increase clockwise.
        electrode_width: In degrees of the outline's 360. By default it is half of the spacing.
        electrode_positions: A table with the angle, or the x and y, of each electrode. It replaces
            `first_electrode` and `clockwise`.
        outline: `"thorax"`, or a table of x and y. By default the domain is the unit disk.
        protocol: For values without electrode numbers: `"adjacent"`, `"opposite"`, `"skip-N"` or a
            file of current patterns.
        drop_electrode: The electrodes, counted from 1, whose readings are excluded.
        method: `"nonlinear"` (the default for one frame), `"linear"` (the default for several),
            a reconstructor or a pipeline of the benchmark, a `.model` file, or a fitted model.
        preset: The training preset, if `method` is a network.
        noise: A lower bound on the relative noise, from 0 to 1. A higher one smooths the image.
        workspace: The directory that caches the fit of `method`.

    Returns:
        The images, the quality report and the geometry.

    Raises:
        UsageError: If an input is invalid, or if no conductivity explains the data.
        MethodFailed: If the selected `method` raises an exception.

    Example:
        A drop of all 208 adjacent readings to 80% is a uniform rise of the conductivity.

        >>> import numpy as np
        >>> import eitbench
        >>> steps = np.arange(2, 15) * np.pi / 16
        >>> water = np.tile(-np.log(1 - (np.sin(np.pi / 16) / np.sin(steps)) ** 2), 16)
        >>> result = eitbench.reconstruction(
        ...     0.8 * water, water, protocol="adjacent", first_electrode=90, clockwise=True
        ... )
        >>> result.image.shape, round(float(result.image[64, 64]), 2)
        ((128, 128), 1.25)
    """
    geometry = GeometryOptions(
        outline, electrode_positions, first_electrode, clockwise, electrode_width
    )
    if noise is not None and not 0 <= noise <= 1:
        raise UsageError(f"--noise: expected a fraction of each reading from 0 to 1, got {noise}")
    if electrodes is not None:
        check_electrode_count("--electrodes", electrodes)
    benchmark_method = None
    is_solver_name = isinstance(method, str) and method in IS_LINEAR_BY_NAME
    if method is not None and not is_solver_name:
        # This imports the runner, which the default solvers do not need.
        from eitbench.imaging.inversion.benchmark_method import BenchmarkMethod

        benchmark_method = BenchmarkMethod(method, preset, workspace)

    options = ReadOptions(electrodes, protocol, array)
    data, baseline = load_inputs(file, reference, options, reference_array, reference_frames)
    frame_count, electrode_count = len(data.values), data.patterns.electrode_count
    spec = geometry.build_spec(electrode_count)
    model = ForwardModel.from_spec(spec, data.patterns)
    dropped_electrodes = _parse_electrode_numbers(drop_electrode, electrode_count)
    screened = screen_recording(model, data, baseline, dropped_electrodes)

    solver = DifferenceSolver(screened, noise or 0)
    default_name = "nonlinear" if frame_count == 1 else "linear"
    method_name = str(method) if is_solver_name else default_name
    parameters = (
        solver.solve_linear() if IS_LINEAR_BY_NAME[method_name] else solver.solve_nonlinear()
    )
    images = model.render_images(parameters)
    residual = solver.compute_residual(images)
    notes = [*dict.fromkeys(data.notes + (baseline.notes if baseline else ()))]
    notes += [*screened.log.format_notes(), *_list_data_warnings(screened, solver, residual)]
    if benchmark_method:
        method_name = str(method) if isinstance(method, str | Path) else benchmark_method.name
        changes = solver.complete_changes(parameters)
        images = benchmark_method.reconstruct_images(spec, screened.problem, changes, noise)
        images[np.isnan(parameters[:, 0])] = np.nan
        default_residual, residual = residual, solver.compute_residual(images)
        notes += _list_method_warnings(method_name, screened, residual, default_residual)
    return Reconstruction(
        images[0].astype(float) if frame_count == 1 else images,
        _build_quality(screened, solver, residual, notes),
        method_name,
        model.domain,
        model.domain.outline.get_points(model.arc_positions),
        data.times,
    )


def _parse_electrode_numbers(numbers: int | Collection[int], electrode_count: int) -> list[int]:
    unique_numbers = np.unique(np.asarray(numbers, int)).tolist()
    for number in unique_numbers:
        if not 1 <= number <= electrode_count:
            raise UsageError(f"--drop-electrode: got {number}, expected 1 to {electrode_count}")
    return unique_numbers


def _list_data_warnings(
    screened: ScreenedData, solver: DifferenceSolver, residual: float
) -> Iterator[str]:
    if screened.problem.reference_misfit > MAX_ACCURATE_MISFIT:
        yield (
            "the reference is far from a homogeneous domain of this shape. Unless channel gains or "
            "its contents cause that, positions in the image are approximate: see --outline and "
            "--electrode-positions"
        )
    if residual > MAX_SIGNAL_RESIDUAL:
        yield "the change from the reference is mostly noise"
    elif (solver.reciprocity_error or 0) > MAX_PLAUSIBLE_RECIPROCITY_ERROR:
        yield "the change is not reciprocal: unless it is noisy, check the order of the values"


def _list_method_warnings(
    name: str, screened: ScreenedData, residual: float, default_residual: float
) -> Iterator[str]:
    if residual > default_residual + MAX_RESIDUAL_EXCESS:
        yield (
            f"the image of {name} does not explain the data: its residual is {residual:.0%}, "
            f"and that without --method {default_residual:.0%}"
        )
    if screened.problem.reference_misfit > MAX_HOMOGENEOUS_MISFIT:
        yield (
            f"{name} assumes a homogeneous reference, which this one is not: "
            "compare with the image that you get without --method"
        )


def _build_quality(
    screened: ScreenedData, solver: DifferenceSolver, residual: float, notes: list[str]
) -> Quality:
    log, problem = screened.log, screened.problem
    return Quality(
        reference_misfit=problem.reference_misfit,
        reciprocity_error=solver.reciprocity_error,
        residual=residual,
        noise=float(np.median(solver.noise_std)),
        readings_used=int(problem.is_used.sum()),
        readings_dropped=int((~problem.is_used).sum()),
        dropped_electrodes=sorted(log.dropped_electrodes),
        dropped_readings=log.dropped_readings,
        lost_frames=log.lost_frames,
        notes=notes,
    )
