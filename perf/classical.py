"""Compare noser and greit with pyEIT, and tv with cvxpy: python -m perf.classical.

The tests make the same comparisons on a coarser mesh, without the timings.
"""

import math
from dataclasses import dataclass

import cvxpy
import numpy as np
import scipy.optimize
import torch
from pyeit.eit.greit import GREIT
from pyeit.eit.jac import JAC
from pyeit.quality import merit
from torch import Tensor

import eitbench
from eitbench.models.training_data import build_training_set
from methods.greit import greit
from methods.noser import noser
from methods.tv.primal_dual import minimise
from methods.tv.variation import Variation
from perf.timing import measure_best_seconds, print_comparison, use_one_thread
from tests.support.peers import build_pyeit_model, label_pyeit_readings

ELECTRODE_COUNT = 16
EXPONENT, LAMBDA = 0.5, 0.01  # of pyEIT's examples
GREIT_RADIUS = 0.2  # pyEIT's default, a tenth of the diameter
TARGET_RADIUS = 0.1
TARGET_DISTANCES = 0.0, 0.2, 0.4, 0.6, 0.8  # from the centre
FIGURE_NAMES = "amplitude", "position error", "resolution", "shape deformation", "ringing"
TV_WEIGHT = 1e-5
TV_SCHEDULE = [(TV_WEIGHT, beta) for beta in np.geomspace(0.03, 2e-5, 20).tolist()]
TV_CG_STEPS = 60


class PyeitComparison:
    """Point electrodes with adjacent patterns on one mesh, in both eitbench and pyEIT."""

    def __init__(self, mesh: eitbench.Mesh) -> None:
        spacing = len(mesh.boundary) // ELECTRODE_COUNT
        self.setup = eitbench.ElectrodeSetup(mesh, mesh.boundary_angles[::spacing], 1e-3, 0.01)
        model, protocol = build_pyeit_model(mesh, mesh.boundary[::spacing])
        self.jac, self.greit = JAC(model, protocol), GREIT(model, protocol)
        self._reference = self.jac.fwd.solve_eit(np.ones(self.setup.elements))
        readings = np.array(label_pyeit_readings(protocol, self._reference), int) - 1
        self._sources, _, _, self._receivers, _ = readings.T

    def make_targets(self, centres: np.ndarray, conductivity: float) -> Tensor:
        """Return conductivities, shape (n, elements), with a small disk at each centre."""
        distance = np.linalg.norm(self.setup.mesh.centroids - centres[:, None], axis=2)
        return torch.from_numpy(np.where(distance < TARGET_RADIUS, conductivity, 1.0))

    def observe(self, conductivity: Tensor) -> eitbench.Observations:
        """Simulate noiseless observations."""
        return self.make_observations(self.setup.normalise(self.setup.forward(conductivity)))

    def make_observations(self, normalised: Tensor) -> eitbench.Observations:
        """Return observations of all measurable readings of `normalised`."""
        mask, reference = self.setup.measurable.expand_as(normalised), self.setup.background.float()
        return eitbench.Observations(normalised.float() * mask, mask, reference, 0, self.setup)

    def set_up_pyeit_noser(self) -> None:
        """Compute the reconstruction matrix of pyEIT's NOSER."""
        self.jac.setup(p=EXPONENT, lamb=LAMBDA, method="kotre", jac_normalized=True)

    def set_up_pyeit_greit(self) -> None:
        """Compute the reconstruction matrix of pyEIT's GREIT."""
        self.greit.setup(p=EXPONENT, lamb=LAMBDA, jac_normalized=True)

    def reconstruct_with_pyeit(
        self, solver: JAC | GREIT, observed: eitbench.Observations
    ) -> np.ndarray:
        """Return the conductivity changes that pyEIT's `solver` reconstructs."""
        ratios = observed.normalised[:, self._receivers, self._sources].numpy()
        return solver.solve(self._reference * ratios, self._reference, normalize=True).T

    def make_equivalent_noser(self) -> noser.Noser:
        """Return `noser` with pyEIT's λ, converted to the trace ratio that is its weight."""
        sensitivity = (self.jac.J**2).sum(0)
        weight = LAMBDA * (sensitivity**EXPONENT).sum() / sensitivity.sum()
        method = noser.Noser()
        method.choice = noser.Choice("reference", "conductivity", EXPONENT, float(weight))
        method.bounds, method.tuned_noise = (-math.inf, math.inf), 0
        return method


def make_greit(weight: float) -> greit.Greit:
    """Return `greit` with a fixed regularisation `weight`, in place of a fit."""
    method = greit.Greit()
    method.choice = greit.Choice(False, weight, GREIT_RADIUS, gain=1)
    method.bounds, method.tuned_noise = (-math.inf, math.inf), 0
    return method


def compute_greit_figures(ring: PyeitComparison) -> tuple[dict[str, float], dict[str, float]]:
    """Return the figures of merit of `greit` and of pyEIT, at equal noise figures."""
    x, y, outside = ring.greit.get_grid()
    pixels = np.column_stack([x.ravel(), y.ravel()])

    def run_greit(observed: eitbench.Observations, weight: float) -> np.ndarray:
        images = make_greit(weight).reconstruct(observed) - 1
        changes = eitbench.sample_images(images, torch.from_numpy(pixels).float()).numpy()
        return np.where(outside, np.nan, changes)

    def run_pyeit(observed: eitbench.Observations) -> np.ndarray:
        return np.where(outside, np.nan, ring.reconstruct_with_pyeit(ring.greit, observed))

    centres = np.outer(TARGET_DISTANCES, [np.cos(1), np.sin(1)])
    conductivity = ring.make_targets(centres, 1.1)
    targets = ring.observe(conductivity)
    noise = torch.randn(16, *ring.setup.shape, generator=torch.Generator().manual_seed(0))
    probes = ring.make_observations(torch.cat([targets.normalised[:1], 1 + 0.01 * noise]))

    def compute_noise_figure(images: np.ndarray) -> float:
        """Return the image noise over a central target's amplitude."""
        return np.nanstd(images[1:]) / np.nanmean(images[0])

    target_noise_figure = compute_noise_figure(run_pyeit(probes))
    log_weight = scipy.optimize.brentq(
        lambda log: compute_noise_figure(run_greit(probes, 10**log)) - target_noise_figure,
        -6,
        3,
        xtol=0.01,
    )
    sizes = (conductivity.numpy() > 1) @ ring.setup.mesh.areas
    image_sets = run_greit(targets, 10**log_weight), run_pyeit(targets)
    own, peer = (_average_figures(images, pixels, centres, sizes) for images in image_sets)
    return own, peer


def _average_figures(
    images: np.ndarray, pixels: np.ndarray, centres: np.ndarray, sizes: np.ndarray
) -> dict[str, float]:
    """Return each figure's mean over the targets; for amplitude, the coefficient of variation."""
    rows = []
    for image, centre, size in zip(images, centres, sizes, strict=True):
        square_image = image.reshape(math.isqrt(len(image)), -1)
        quarter_amplitude_set = merit.calc_fractional_amplitude_set(square_image).ravel() == 1
        rows.append(
            (
                merit.calc_amplitude(square_image) / size,
                np.linalg.norm(pixels[quarter_amplitude_set].mean(0) - centre),
                merit.calc_resolution(square_image),
                merit.calc_shape_deformation(square_image),
                abs(merit.calc_ringing(np.nan_to_num(square_image))),
            )
        )
    amplitudes, *others = np.array(rows).T
    values = [amplitudes.std() / amplitudes.mean(), *(figure.mean() for figure in others)]
    return dict(zip(FIGURE_NAMES, map(float, values), strict=True))


@dataclass(frozen=True)
class DenseJacobian:
    """An explicit Jacobian A with the interface of `eitbench.WeightedJacobian`."""

    rows: Tensor
    residual: Tensor

    def pull(self, data: Tensor) -> Tensor:
        """Return Aᵀ data."""
        return data @ self.rows

    def normal(self, change: Tensor) -> Tensor:
        """Return AᵀA change."""
        return change @ self.rows.T @ self.rows

    def sensitivity(self) -> Tensor:
        """Return the diagonal of AᵀA."""
        return self.rows.square().sum(0)


class LinearisedTv:
    """The problem min ½ ‖A x − y‖² / λ + TV(x), linearised at σ = 1, for samples with one mask."""

    def __init__(self, observed: eitbench.Observations) -> None:
        misfit = eitbench.Misfit.of(observed, model_error=0.01, logarithmic=False)
        systems = list(misfit.linearise(torch.zeros(len(observed), observed.setup.elements)).rows())
        unit = misfit.precision(observed.noise)[0].sqrt()
        self.rows, self.data = systems[0][0] / unit, torch.stack([y for _, y in systems]) / unit
        self.mesh = observed.setup.mesh

    def solve_primal_dual(self) -> Tensor:
        """Solve all samples with the primal–dual solver of `tv`."""

        def linearise(x: Tensor) -> DenseJacobian:
            return DenseJacobian(self.rows, self.data - x @ self.rows.T)

        solver = eitbench.ConjugateGradients(TV_CG_STEPS, memory=0)
        units = torch.ones(len(self.data))
        return minimise(linearise, Variation(self.mesh), units, TV_SCHEDULE, solver)

    def build_objective(self, x: cvxpy.Expression, sample: int) -> cvxpy.Expression:
        """Return the objective, built independently of the TV operator under test."""
        first, second = self.mesh.neighbours.T
        triangles, nodes = self.mesh.triangles, self.mesh.nodes
        ends = np.array([np.intersect1d(*triangles[pair]) for pair in self.mesh.neighbours])
        lengths = np.linalg.norm(nodes[ends[:, 0]] - nodes[ends[:, 1]], axis=1)
        residual = self.rows.double().numpy() @ x - self.data[sample].double().numpy()
        variation = lengths @ cvxpy.abs(x[first] - x[second])
        return cvxpy.sum_squares(residual) / (2 * TV_WEIGHT) + variation

    def build_cvxpy_problem(self, sample: int) -> cvxpy.Problem:
        """Return the unsolved problem of one sample."""
        return cvxpy.Problem(
            cvxpy.Minimize(self.build_objective(cvxpy.Variable(self.rows.shape[1]), sample))
        )

    def compute_excess(self, x: Tensor, sample: int, solved: cvxpy.Problem) -> float:
        """Return the relative excess of the objective at `x` over cvxpy's optimum."""
        objective = self.build_objective(cvxpy.Constant(x.double().numpy()), sample)
        return objective.value / solved.value - 1


def time_linear_methods(ring: PyeitComparison) -> None:
    """Time pyEIT's `setup` against one whole reconstruction, since eitbench stores no matrix."""
    frame = ring.observe(ring.make_targets(np.array([[0.4, 0.3]]), 2))
    ring.set_up_pyeit_noser()
    method = ring.make_equivalent_noser()
    times = measure_best_seconds(
        lambda: method.reconstruct(frame), ring.set_up_pyeit_noser, rounds=3
    )
    changes = torch.from_numpy(ring.reconstruct_with_pyeit(ring.jac, frame))
    difference = float(eitbench.relative_error(method.reconstruct(frame) - 1, changes))
    print_comparison(f"noser, images within {difference:.0e}", times[0], times[1], "pyEIT")

    times = measure_best_seconds(
        lambda: make_greit(0.1).reconstruct(frame), ring.set_up_pyeit_greit
    )
    print_comparison("greit", times[0], times[1], "pyEIT")
    own, peer = compute_greit_figures(ring)
    for name in FIGURE_NAMES:
        print(f"    {name}: {own[name]:.3f}, pyEIT {peer[name]:.3f}")


def time_tv(batch: int = 25, compared: int = 3) -> None:
    """Time `tv` against cvxpy with Clarabel, which is faster here than the default, OSQP."""
    torch.manual_seed(0)
    task = eitbench.load_task("anomalies-full-noise1").resized(train=batch, validation=1)
    observed = build_training_set(task).observe()
    problem = LinearisedTv(observed)
    cvxpy_problems = [problem.build_cvxpy_problem(sample) for sample in range(compared)]
    answers: list[Tensor] = []
    batch_seconds, single_seconds, cvxpy_seconds = measure_best_seconds(
        lambda: answers.extend(problem.solve_primal_dual()),
        LinearisedTv(observed[:1]).solve_primal_dual,
        lambda: [peer_problem.solve(solver=cvxpy.CLARABEL) for peer_problem in cvxpy_problems],
        rounds=1,
    )
    worst = max(
        problem.compute_excess(answers[sample], sample, cvxpy_problems[sample])
        for sample in range(compared)
    )
    title = f"tv in a batch, objective within {worst:.0e}"
    print_comparison(title, batch_seconds / batch, cvxpy_seconds / compared, "cvxpy")
    print_comparison("tv alone", single_seconds, cvxpy_seconds / compared, "cvxpy")


if __name__ == "__main__":
    use_one_thread()
    time_linear_methods(PyeitComparison(eitbench.load_task("disks-full").setup.mesh))
    time_tv()
