import numpy as np
import pytest
import torch

import eitbench
from methods.noser.noser import fit_constant
from perf.classical import PyeitComparison
from tests.support.tasks import make_small_task


def test_noser_agrees_with_pyeit_at_equal_settings():
    ring = PyeitComparison(make_small_task("disks-full", nodes=64).setup.mesh)
    observed = ring.observe(ring.make_targets(np.array([[0.4, 0.3], [-0.1, 0.7]]), 2))
    ring.set_up_pyeit_noser()
    expected = torch.from_numpy(ring.reconstruct_with_pyeit(ring.jac, observed))
    assert (
        eitbench.relative_error(
            ring.make_equivalent_noser().reconstruct(observed) - 1, expected
        ).max()
        < 0.01
    )


@pytest.mark.parametrize("name", ["disks-random-30pct", "anomalies-full-noise1"])
def test_fit_constant_recovers_uniform_conductivity(name):
    task, levels = make_small_task(name), torch.tensor([[0.5], [3.0]])
    observed = eitbench.observe(task, levels.expand(-1, task.setup.elements))
    actual = fit_constant(eitbench.Misfit.of(observed, 0.01)).exp()
    torch.testing.assert_close(actual, levels, rtol=0.02, atol=0)
