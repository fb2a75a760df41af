"""Fitting and predicting through `eitbench.fit` and `Model`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import eitbench
from eitbench.evaluation.answers import Images, InvalidAnswer
from eitbench.runner.request import plan_run
from tests.support.commands import run_serial
from tests.support.files import write_method, write_text


def export_test_split():
    eitbench.export("tiny.toml", "test", "test.npz")
    return np.load("test.npz")


def observe_test_split():
    return eitbench.observe("tiny.toml", export_test_split()["conductivity"])


@pytest.mark.parametrize("entry", ["background", "gaussian", "gaussian-completion+gaussian"])
def test_fit_shares_cache_and_predictions_with_run(entry):
    model, arrays = eitbench.fit("tiny.toml", entry), export_test_split()
    assert "fit" not in {step.kind for step in plan_run("tiny.toml", entry).steps}
    images = model.predict(eitbench.observe("tiny.toml", arrays["conductivity"]))
    errors = eitbench.relative_error(images, torch.tensor(arrays["image"]))
    assert errors.tolist() == pytest.approx(run_serial(entry)[0].samples["re"], rel=1e-3)


def test_fit_and_predict_restore_callers_random_state():
    observed = observe_test_split()
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1]
    eitbench.fit("tiny.toml", "gaussian").predict(observed)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert np.array_equal(np.random.get_state()[1], numpy_state)


def test_fit_reports_failure_and_unsupported_task():
    with pytest.raises(eitbench.MethodFailed, match="ZeroDivisionError"):
        eitbench.fit("tiny.toml", write_method("raises", "def fit(self, train, context): 1 / 0"))
    with pytest.raises(eitbench.UsageError, match="DtN matrix"):
        eitbench.fit("anomalies-random-50pct-noise1", "matrix-completion")


def test_observe_rejects_invalid_conductivity():
    with pytest.raises(eitbench.UsageError, match=r"\(n, 196\).* not \(196,\)"):
        eitbench.observe("tiny.toml", np.ones(196))
    with pytest.raises(eitbench.UsageError, match="positive"):
        eitbench.observe("tiny.toml", np.zeros((1, 196)))


def test_run_scores_posterior_by_mean_of_draws():
    body = """
    def reconstruct(self, observed):
        ones = torch.ones(len(observed), observed.setup.elements)
        return eitbench.Posterior(torch.stack([0.5 * ones, 1.5 * ones], dim=1))
    """
    posterior, baseline = run_serial(write_method("two-draws", body), "background")
    for name in "re", "mae", "ssim":
        assert posterior.metrics[name] == pytest.approx(baseline.metrics[name], rel=1e-5)
    assert posterior.metrics["crps"] < baseline.metrics["crps"] == baseline.metrics["mae"]
    assert 0 < posterior.metrics["spread_ratio"] < 1 and "spread_ratio" not in baseline.metrics


def test_pipeline_reconstructs_each_draw_of_completer():
    completer = """
    import torch, eitbench
    class Levels(eitbench.Completer):
        name = "levels"
        def complete(self, observed):
            ones = torch.ones_like(observed.normalised)
            return eitbench.Posterior(torch.stack([ones, 3 * ones], dim=1))
    """
    body = """
    def reconstruct(self, observed):
        return super().reconstruct(observed) * observed.normalised[:, :1, :1] ** 2
    """
    entry = f"{write_text('levels.py', completer)}+{write_method('squares', body)}"
    draws = eitbench.fit("tiny.toml", entry).predict(observe_test_split())
    assert draws[:, :, 64, 64].tolist() == [[1, 9]] * 6


def test_predict_rejects_batches_with_different_kinds_of_answer():
    body = """
    batch_size = 4
    def reconstruct(self, observed):
        ones = super().reconstruct(observed)
        return ones if len(observed) == 4 else eitbench.Posterior(ones[:, None])
    """
    with pytest.raises(InvalidAnswer, match="same kind"):
        eitbench.fit("tiny.toml", write_method("inconsistent", body)).predict(observe_test_split())


@pytest.mark.parametrize(
    ("device", "gpu_batch_size", "expected"),
    [("cpu", 5, [4, 2]), ("meta", 5, [5, 1]), ("meta", None, [4, 2])],
)
def test_answer_uses_gpu_batch_size_off_cpu(device, gpu_batch_size, expected, monkeypatch):
    batch_sizes = []

    def record_batch(model, batch):
        batch_sizes.append(len(batch))
        return Images(torch.ones(len(batch), 128, 128))

    monkeypatch.setattr(eitbench.Model, "_call_method", record_batch)
    method = write_method("mine", f"batch_size, gpu_batch_size = 4, {gpu_batch_size}")
    model = replace(eitbench.fit("tiny.toml", method), device=torch.device(device))
    model.answer(observe_test_split())
    assert batch_sizes == expected


def test_setup_and_metrics_accept_numpy_arrays():
    arrays, setup = export_test_split(), eitbench.load_task("tiny.toml").setup
    conductivity = arrays["conductivity"][::-1]  # with negative strides, which torch rejects
    np.testing.assert_allclose(setup.forward(conductivity), arrays["clean"][::-1], atol=1e-12)
    errors = eitbench.relative_error(setup.to_image(conductivity), truth=arrays["image"][::-1])
    assert errors.max() < 1e-6
