"""Models that eitbench 0.1.0 saved still load, and give the answers that they gave then.

Each file in `models/` holds its method's released code and pickles of eitbench's own classes.
`models/save_models.py.txt` wrote them. Never regenerate or edit them.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import eitbench

MODEL_DIRECTORY = Path(__file__).with_name("models")
MODEL_PATHS = sorted(MODEL_DIRECTORY.glob("*.model"))
#: Relative to the spread of an answer. It covers float32 rounding across instruction sets.
TOLERANCE = 2e-3
MAX_CHANGED_LABEL_FRACTION = 1e-3
STORED_STRIDE = 3  # of the rows and columns of an answer


def assert_reproduces_answer(model, name):
    with np.load(MODEL_DIRECTORY / f"{name}.npz") as stored:
        task = MODEL_DIRECTORY / f"{stored['task']}.toml"
        conductivity, expected = stored["conductivity"], stored["answer"]
    actual = model.predict(eitbench.observe(task, conductivity)).numpy()
    actual = actual[..., ::STORED_STRIDE, ::STORED_STRIDE]
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        assert (actual != expected).mean() <= MAX_CHANGED_LABEL_FRACTION
        return
    # Each draw of a posterior is compared on its own scale.
    axes = -2, -1
    errors = np.sqrt(np.square(actual - expected).mean(axes)) / expected.std(axes)
    assert errors.max() <= TOLERANCE


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_load_model_reproduces_released_answers(path):
    if path.stem == "notebook" and sys.version_info[:2] != (3, 11):
        pytest.skip("a class from memory is saved as bytecode, here of Python 3.11")
    assert_reproduces_answer(eitbench.load_model(path), path.stem)


@pytest.mark.parametrize("name", ["stored-objects", "unet", "diffusion+iae-net"])
def test_released_model_saved_again_reproduces_its_answers(name):
    eitbench.load_model(MODEL_DIRECTORY / f"{name}.model").save("resaved.model")
    assert_reproduces_answer(eitbench.load_model("resaved.model"), name)
