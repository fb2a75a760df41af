"""The built-in kinds of mask."""

import pytest
import torch

from eitbench import UsageError, load_task
from eitbench.data.samples import draw_frozen_masks
from tests.support.tasks import get_training_set, make_small_task


def list_terminal_gaps(mask):
    terminals = mask.diagonal().nonzero()[:, 0]
    return sorted(((terminals.roll(-1) - terminals) % len(mask)).tolist())


@pytest.mark.parametrize(
    ("name", "gaps"),
    [("disks-even-1pct", 4 * [10] + 8 * [11]), ("shepp-logan-even-5pct", 12 * [4] + 16 * [5])],
)
def test_even_mask_observes_all_pairs_of_evenly_spaced_terminals(name, gaps):
    task = load_task(name)
    assert not task.custom
    masks = draw_frozen_masks(task, "test", range(20))
    assert all(list_terminal_gaps(mask) == gaps for mask in masks)
    terminals = masks.diagonal(dim1=1, dim2=2)
    assert torch.equal(masks, terminals[:, :, None] & terminals[:, None, :])
    assert len(masks.unique(dim=0)) > 10


def test_even_mask_is_evenly_spaced_in_training():
    masks = get_training_set(make_small_task("disks-even-5pct")).observe(slice(10)).mask
    assert all(list_terminal_gaps(mask) == 3 * [4] + 4 * [5] for mask in masks)


def test_even_mask_on_electrodes_selects_alternate_pairs_or_is_rejected():
    masks = draw_frozen_masks(load_task("anomalies-even-25pct"), "test", range(5))
    assert masks.sum((1, 2)).tolist() == 5 * [8 * 7]
    with pytest.raises(UsageError, match="nothing observed"):
        load_task("anomalies-even-1pct")


def get_test_masks(task_name, count=20):
    return draw_frozen_masks(load_task(task_name), "test", range(count))


def test_submatrix_mask_is_symmetric_and_differs_between_samples():
    masks = get_test_masks("disks-submatrix-1pct")
    assert (masks.sum((1, 2)) == 144).all() and torch.equal(masks, masks.mT)
    assert len(masks.unique(dim=0)) == 20


def test_arc_mask_selects_contiguous_terminals():
    terminals = get_test_masks("disks-arc-25pct").diagonal(dim1=1, dim2=2)
    assert (terminals.sum(1) == 64).all()
    assert ((terminals != terminals.roll(1, 1)).sum(1) == 2).all()


def test_random_mask_observes_its_rate():
    assert get_test_masks("disks-random-5pct").float().mean() == pytest.approx(0.05, abs=0.002)


def test_hierarchical_mask_observes_diagonal_blocks_and_its_rate_elsewhere():
    masks = get_test_masks("disks-hierarchical-15pct")
    assert masks.float().mean() == pytest.approx(1 / 8 + 0.15 * 7 / 8, abs=0.002)
    assert masks[:, 112:, 112:].all()


def test_full_mask_excludes_driven_electrodes():
    assert get_test_masks("anomalies-full-noise1", 1).sum() == 208
