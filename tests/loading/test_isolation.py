"""A method's global settings and in-place edits affect neither other methods nor the caller."""

import numpy as np
import pytest
import torch

import eitbench
from eitbench.loading.global_state import get_global_state, reset_global_state
from tests.support.commands import run_serial
from tests.support.files import write_method

GLOBAL_CHANGES = [
    "torch.set_default_dtype(torch.float64)",
    "torch.set_default_device('meta')",
    "torch.set_grad_enabled(False)",
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_autocast_enabled('cpu', True)",
    "torch.set_flush_denormal(True); torch.set_num_threads(2)",
    "import numpy, warnings; numpy.seterr(all='raise'); warnings.simplefilter('error')",
    "import sys; os.chdir('/'); os.environ['MINE'] = '1'; sys.path.append('mine')",
]


@pytest.mark.parametrize("statement", GLOBAL_CHANGES)
@pytest.mark.parametrize("phase", ["import", "fit"])
def test_run_restores_global_setting_that_method_changes(statement, phase):
    (expected,) = run_serial("gaussian", workspace="reference")
    state_before = get_global_state()
    if phase == "import":
        method = write_method("changer", "", head=statement)
    else:
        method = write_method("changer", f"def fit(self, train, context): {statement}")
    _, actual = run_serial(method, "gaussian")
    assert actual.samples == expected.samples
    assert get_global_state() == state_before


def test_fit_keeps_global_settings_of_import():
    body = "def fit(self, train, context): context.log(0, bits=8 * torch.ones(1).element_size())"
    double = write_method("double", body, head="torch.set_default_dtype(torch.float64)")
    curves = [
        result.methods[0].curves for result in run_serial(double, write_method("single", body))
    ]
    assert curves == [{"bits": [(0, 64)]}, {"bits": [(0, 32)]}]


def test_run_ignores_callers_global_settings():
    (expected,) = run_serial("gaussian", workspace="reference")
    with reset_global_state():
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        (actual,) = run_serial("gaussian")
        assert torch.get_default_dtype() == torch.float64
    assert actual.samples == expected.samples


def test_run_gives_method_copies_to_edit_in_place():
    head = """
    def zero_all(setup, *tensors):
        for tensor in (setup.measurable, setup.inside, setup.pixels, setup.background, *tensors):
            tensor.zero_()
        setup.centroids.like(setup.pixels).zero_()
        for array in setup.mesh.nodes, setup.mesh.centroids, setup.domain.inside:
            array[:] = 0
    """
    body = """
    @classmethod
    def unsupported(cls, setup): zero_all(setup)
    def fit(self, train, context):
        zero_all(train.setup, train.images, train.entries, train.reference)
    def reconstruct(self, observed):
        zero_all(observed.setup, observed.mask, observed.normalised, observed.reference)
        return super().reconstruct(observed)
    """
    built_ins = "background", "gaussian", "gaussian-completion"
    expected = run_serial(*built_ins, workspace="reference")
    mutating, *actual = run_serial(write_method("mutating", body, head), *built_ins)
    assert [result.samples for result in actual] == [result.samples for result in expected]
    assert mutating.samples == expected[0].samples  # it is still scored on the whole domain
    assert np.ptp(eitbench.load_task("tiny.toml").setup.mesh.nodes) == 2
