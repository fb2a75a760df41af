"""`eitbench.dataset`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import eitbench
from tests.support.tasks import make_small_task

TASK = make_small_task("disks-submatrix-15pct-noise5")
STREAM = eitbench.dataset(TASK, "train", size=10**12)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_dataset_starts_with_exported_split_and_continues_with_new_samples(workers):
    eitbench.export(TASK, "train", "train.npz")
    exported = np.load("train.npz")
    batches = list(DataLoader(eitbench.dataset(TASK, size=70), batch_size=16, num_workers=workers))
    assert batches[0].keys() == {"conductivity", "image", "clean", "observed", "mask"}
    for name in batches[0]:
        streamed = torch.cat([batch[name] for batch in batches])
        np.testing.assert_allclose(streamed[:40], exported[name], rtol=2e-7)
        assert len(streamed.unique(dim=0)) == 70


@given(st.lists(st.integers(0, 40) | st.integers(0, 10**12 - 1), min_size=1, max_size=4))
def test_dataset_item_depends_only_on_index_and_prefetch_is_bounded(indices):
    for index, item in zip(indices, STREAM.__getitems__(indices), strict=True):
        expected = eitbench.dataset(TASK, size=10**12)[index]
        torch.testing.assert_close(item, expected)
    assert len(STREAM._prefetched) < 32


def test_dataset_supports_iteration_and_negative_indices():
    stream = eitbench.dataset(TASK, "validation")
    items = list(stream)
    assert len(items) == len(stream) == 8
    torch.testing.assert_close(stream[-1], items[7])
    with pytest.raises(eitbench.UsageError, match="no sample 8: the indices run from 0 to 7"):
        stream[8]


def test_dataset_rejects_invalid_split_or_size():
    for arguments, message in [
        ((TASK, "dev"), "unknown split"),
        ((TASK, "train", 0), "at least 1"),
        (("ktc2023-level1", "test", 4), "only 3 samples"),
    ]:
        with pytest.raises(eitbench.UsageError, match=message):
            eitbench.dataset(*arguments)
