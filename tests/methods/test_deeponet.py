import torch

from methods.deeponet.deeponet import draw_balanced_points
from methods.deeponet.network import Inputs
from tests.support.tasks import get_training_set, make_small_task


def test_draw_balanced_points_puts_half_in_anomalies():
    truth = torch.ones(2, 1000)
    truth[0, :7] = 5
    chosen = truth.gather(1, draw_balanced_points(truth, 100))
    assert (chosen > 1).sum(1).tolist() == [50, 0]


def test_inputs_are_block_means_of_observed_readings():
    train = get_training_set(make_small_task("disks-random-15pct"))
    inputs = Inputs(train, largest_side=7, log=False, whiten=False, augment=False)
    observed = train.observe(slice(1))
    means, seen = (inputs(observed) / inputs.scaling + inputs.mean).view(2, 7, 7)
    for row in range(7):  # squares of five, and a last one of two
        for column in range(7):
            square = 0, slice(5 * row, 5 * row + 5), slice(5 * column, 5 * column + 5)
            changes = observed.normalised[square][observed.mask[square]] - 1
            assert (seen[row, column] > 0.5) == (len(changes) > 0)
            assert abs(means[row, column] - changes.mean().nan_to_num()) < 1e-4
