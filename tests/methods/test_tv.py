import cvxpy
import pytest
import torch

from methods.tv.variation import Variation
from perf.classical import LinearisedTv
from tests.support.tasks import get_training_set, make_small_task


def test_tv_reaches_cvxpys_objective_on_a_linearised_problem():
    torch.manual_seed(0)
    problem = LinearisedTv(
        get_training_set(make_small_task("anomalies-full-noise1")).observe(slice(3))
    )
    for sample, ours in enumerate(problem.solve_primal_dual()):
        cvxpy_problem = problem.build_cvxpy_problem(sample)
        cvxpy_problem.solve(solver=cvxpy.CLARABEL)
        assert abs(problem.compute_excess(ours, sample, cvxpy_problem)) < 1e-3


def test_variation_of_one_element_is_perimeter_times_jump():
    mesh = make_small_task("thorax-full-noise1").setup.mesh
    element = int((mesh.centroids**2).sum(1).argmin())
    corners = torch.from_numpy(mesh.nodes[mesh.triangles[element]])
    values = torch.full((len(mesh.triangles),), 5.0)
    values[element] = 2
    assert float(Variation(mesh).compute_total(values)) == pytest.approx(
        3 * float(torch.pdist(corners).sum())
    )
