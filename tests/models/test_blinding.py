"""A method cannot reach the test truth, hidden readings or sample indices."""

import gc
import sys

import numpy as np
import torch

import eitbench
from eitbench.data.samples import make_samples
from eitbench.models.blinding import BlindedBatch
from tests.support.commands import run_serial
from tests.support.files import write_method
from tests.support.tasks import make_small_task


def find_reachable_objects(root):
    """Return every object that `root` references, through attributes, closures and array bases."""
    seen, queue = {}, [root]
    while queue:
        item = queue.pop()
        if id(item) not in seen and not isinstance(item, type | type(sys)):
            seen[id(item)] = item
            if callable(item) and hasattr(item, "__closure__"):
                queue += item.__closure__ or ()
            else:
                queue += gc.get_referents(item)
            if isinstance(item, np.ndarray):
                queue.append(item.base)
    return seen.values()


def test_method_arguments_reference_no_hidden_reading_or_test_truth(monkeypatch):
    arguments = []
    monkeypatch.setattr(eitbench, "arguments", arguments, raising=False)
    body = """
    def fit(self, train, context): eitbench.arguments += [train, context]
    def reconstruct(self, observed):
        eitbench.arguments += [observed, observed.values, observed.generators]
        return super().reconstruct(observed)
    """
    task = make_small_task("disks-submatrix-15pct")
    task = task.model_copy(update={"dataset": task.dataset.model_copy(update={"seed": 987654321})})
    assert run_serial(write_method("spy", body), task=task)[0].status == "ok"
    objects, observed = list(find_reachable_objects(arguments)), arguments[2]
    # The mesh's cached constants may have copies on the meta device, whose tensors hold no data.
    storages = [
        torch.empty(0, dtype=item.dtype).set_(item.untyped_storage().cpu()).numpy()
        for item in objects
        if isinstance(item, torch.Tensor) and not item.is_meta
    ]
    arrays = [*storages, *(item for item in objects if isinstance(item, np.ndarray))]
    memory = b"".join(array.tobytes() for array in arrays)
    memory += b"".join(item for item in objects if isinstance(item, bytes))

    def is_in_memory(values):
        return any(np.asarray(values, dtype).tobytes() in memory for dtype in ("f4", "f8"))

    test, train = (make_samples(task.dataset, split, range(6)) for split in ("test", "train"))
    hidden_row = int((~observed.mask[0].any(1)).nonzero()[0])
    normalised = task.setup.normalise(torch.tensor(test.values))
    assert is_in_memory(train.conductivity[0])  # the search does find what is there
    assert not any(
        map(
            is_in_memory,
            [
                test.conductivity[0],
                test.images[0],
                test.values[0, hidden_row],
                normalised[0, hidden_row],
            ],
        )
    )
    assert not any(
        isinstance(item, eitbench.Task) or (type(item) is int and item == 987654321)
        for item in objects
    )
    assert (
        not (observed.values * ~observed.mask).any()
        and not (observed.normalised * ~observed.mask).any()
    )


def test_blinded_batch_order_does_not_reveal_inclusion_count():
    task = make_small_task("disks-full").resized(test=100)

    def get_stream_ids(task):
        blinded = BlindedBatch.from_samples(task, make_samples(task.dataset, "test", range(100)))
        return np.array(blinded.stream_ids)

    indices = get_stream_ids(task)
    assert sorted(indices) == list(range(100))
    assert np.mean(indices % 4 == np.arange(100) % 4) < 0.4  # by chance, a quarter
    holdout_ids = get_stream_ids(
        task.replace_fields(dataset=task.dataset.replace_fields(test_seed=5))
    )
    assert holdout_ids.min() > 10**9 and not np.array_equal(
        holdout_ids.argsort(), indices.argsort()
    )
