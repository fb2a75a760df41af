"""`eitbench.score`, on the files of `predict` and of other programs."""

import json
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.io
import torch

import eitbench
from tests.support.commands import invoke_cli, run_serial
from tests.support.files import write_method, write_text
from tests.support.tasks import INSIDE_DISK, TINY_TASK_TOML, make_small_task


def test_score_of_file_equals_score_of_method_with_same_answers():
    invoke_cli("export", "--task", "tiny.toml", "--split", "train", "--out", "train.npz")
    np.savez("answer.npz", image=np.tile(np.load("train.npz")["image"].mean(0), (4, 1, 1)))
    row = json.loads(
        invoke_cli("score", "--task", "tiny.toml", "answer.npz", "--limit", 4, "--json")
    )
    assert row["metrics"] == pytest.approx(run_serial("mean", limit=4)[0].metrics, rel=1e-5)
    assert row["partial"]


@pytest.mark.parametrize(
    "image",
    [
        np.ones((6, 128, 128), ">f8"),
        np.ones((6, 128, 128), np.uint8, order="F"),
        np.ones((6, 196), np.float16),
        np.where(INSIDE_DISK, 1, np.nan)[None].repeat(6, 0),
    ],
    ids=["big-endian", "integers", "elements", "nan outside"],
)
def test_score_accepts_any_real_dtype_and_layout(image):
    np.savez_compressed("answer.npz", image=image, notes=np.array({}, object))
    assert eitbench.score("tiny.toml", "answer.npz").metrics == pytest.approx(
        run_serial("background")[0].metrics, rel=1e-5
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": np.ones((128, 128, 6))}, r"`image`: expected the shape \(6, 128, 128\)"),
        ({"arr_0": np.ones(3)}, "expected an array image or completed or draws, but found arr_0"),
        ({"completed": np.full((6, 32, 32), np.nan)}, "NaN"),
        ({"image": np.ones((6, 128, 128), complex)}, "real"),
        ({"image": np.array([{}], object)}, "cannot be read"),
        ({"split_number": 2}, "expected an array image or completed or draws"),
        ({"image": np.ones((6, 196)), "split_number": 3}, "must be 0, 1 or 2, not 3"),
        ({"image": np.ones((6, 196)), "task_fingerprint": np.ones(20)}, "20 ASCII codes"),
        ({"image": np.ones((6, 196)), "task_fingerprint": "text"}, "`task_fingerprint`"),
    ],
)
def test_score_rejects_invalid_arrays_and_names_expected_form(arrays, message):
    np.savez("answer.npz", **arrays)
    with pytest.raises(eitbench.UsageError, match=message):
        eitbench.score("tiny.toml", "answer.npz")


def test_score_accepts_bfloat16_tensor_and_rejects_complex_tensor():
    image = torch.ones(6, 128, 128)
    assert eitbench.score("tiny.toml", {"image": image.bfloat16()}).status == "ok"
    with pytest.raises(eitbench.UsageError, match=r"expected a real .* but got complex64"):
        eitbench.score("tiny.toml", {"image": image * 1j})


POSTERIOR_RECONSTRUCTOR = """
def reconstruct(self, observed):
    draws = observed.randn(3, observed.setup.elements) * observed.normalised.mean((1, 2), True)
    return eitbench.Posterior(1 + draws)
"""
POSTERIOR_COMPLETER = """
import eitbench
class Sampler(eitbench.Completer):
    name = "sampler"
    def complete(self, observed):
        return eitbench.Posterior(1 + 0.1 * observed.randn(2, *observed.setup.shape))
"""


@pytest.mark.parametrize(
    ("entry", "nodes", "file", "arrays"),
    [
        ("gaussian", 32, "a.mat", "image"),
        ("noisy.py", 32, "a.npz", "draws image"),
        ("sampler.py", 32, "a.mat", "completed draws"),
        ("sampler.py", 128, "a.npz", "completed draws"),
        ("sampler.py+background", 128, "a.npz", "completed draws image"),
    ],
)
def test_score_of_predict_file_equals_score_of_run(entry, nodes, file, arrays):
    write_method("noisy", POSTERIOR_RECONSTRUCTOR)
    write_text("sampler.py", POSTERIOR_COMPLETER)
    task, options = make_small_task("disks-submatrix-15pct", nodes=nodes), {"split": "validation"}
    eitbench.predict(task, entry, seed=3, out=file, **options)
    stored = scipy.io.loadmat(file) if file.endswith(".mat") else np.load(file)
    stored_names = {name for name in stored if not name.startswith("_")}
    assert stored_names == {*arrays.split(), "split_number", "task_fingerprint"}
    (expected,) = run_serial(entry, task=task, seed=3, **options)
    assert eitbench.score(task, file, **options).metrics == pytest.approx(
        expected.metrics, rel=1e-5
    )


def test_predict_keeps_sample_order_across_shards():
    task = make_small_task("disks-full").resized(test=103)
    truth = torch.stack([item["image"] for item in eitbench.dataset(task, "test")])
    errors = eitbench.relative_error(eitbench.predict(task, "gaussian"), truth)
    assert errors.tolist() == pytest.approx(
        run_serial("gaussian", task=task)[0].samples["re"], rel=1e-3
    )


@pytest.mark.parametrize("family", ["disks", "polygons-to-disks", "shepp-logan"])
def test_score_infers_that_answers_belong_to_other_split(family):
    task = make_small_task(f"{family}-full", train=200).resized(validation=30, test=40)
    for split, other in ("validation", "test"), ("test", "validation"):
        truth = [item["image"] for item in eitbench.dataset(task, split, 30)]
        for image in torch.stack(truth), eitbench.predict(task, "gaussian", split, limit=30):
            assert eitbench.score(task, {"image": image}, 30, split=split).split == split
            with pytest.raises(eitbench.UsageError, match=f"pass --split {split}"):
                eitbench.score(task, {"image": image}, 30, split=other)


def test_score_detects_other_split_by_split_number_or_sample_count():
    task_option = "--task", "tiny.toml"
    invoke_cli(
        "predict", *task_option, "--method", "mean", "--split", "validation", "--out", "v.npz"
    )
    with pytest.raises(eitbench.UsageError, match="has answers to the validation split"):
        invoke_cli("score", *task_option, "v.npz", "--limit", 6)
    invoke_cli("score", *task_option, "v.npz", "--split", "validation", "--name", "mine")
    assert [result.path.name.split(".")[1] for result in eitbench.load_results()] == ["validation"]
    with pytest.raises(eitbench.UsageError, match="as many samples as the validation split"):
        eitbench.score("tiny.toml", {"image": np.load("v.npz")["image"]})


def test_score_keeps_one_copy_of_draws_in_memory():
    def measure_overhead_bytes(count):
        task = make_small_task("disks-full").resized(test=count)
        np.savez("draws.npz", draws=(draws := np.ones((count, 2, 128, 128))))
        tracemalloc.start()
        eitbench.score(task, "draws.npz")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - draws.nbytes

    # One more copy would add 13 MB.
    assert measure_overhead_bytes(150) < measure_overhead_bytes(50) + 3e6


@pytest.mark.parametrize("file", ["answers.npz", "answers.mat"])
@pytest.mark.parametrize(
    "command", [["predict", "--method", "mean"], ["export", "--split", "test"]]
)
def test_score_rejects_file_written_for_another_task(command, file):
    write_text(
        "full.toml", TINY_TASK_TOML.replace('"tiny"', '"full"').replace("rate = 0.1", "rate = 1")
    )
    invoke_cli(*command, "--task", "full.toml", "--out", file)
    expected, actual = (eitbench.load_task(name).fingerprint for name in ("tiny.toml", "full.toml"))
    message = rf"another task \(fingerprint {actual}\), not for tiny \(fingerprint {expected}\)"
    with pytest.raises(eitbench.UsageError, match=message):
        invoke_cli("score", "--task", "tiny.toml", file, "--name", "mine")
    assert not eitbench.load_results()
    with warnings.catch_warnings(action="error", category=UserWarning):
        invoke_cli("score", "--task", "full.toml", file, "--name", "mine")


def test_score_names_published_task_of_fingerprint_copied_as_doubles():
    codes = np.array([list(eitbench.load_task("disks-full").fingerprint.encode())], float)
    answers = {"image": np.ones((2, 128, 128)), "task_fingerprint": codes}
    assert eitbench.score("disks-full", answers, limit=2).status == "ok"
    with pytest.raises(eitbench.UsageError, match=r"made for disks-full .* not for disks-subm"):
        eitbench.score("disks-submatrix-1pct", answers, limit=2)


def test_score_accepts_file_without_fingerprint():
    eitbench.predict("tiny.toml", "mean", out="new.npz")
    arrays = np.load("new.npz")
    np.savez("old.npz", image=arrays["image"], split_number=arrays["split_number"])
    old, new = (eitbench.score("tiny.toml", file) for file in ("old.npz", "new.npz"))
    assert old.metrics == new.metrics
