import torch

import eitbench
from tests.support.tasks import get_training_set, make_small_task


def test_views_invert_each_transformation_before_averaging():
    train = get_training_set(make_small_task("disks-full"))
    views, observed = eitbench.Views(train, augment=True), train.observe(slice(2))
    torch.testing.assert_close(
        views.mean_matrix(lambda view_input: view_input.normalised, observed, 6),
        observed.normalised,
    )

    def predict_ramp(view_input):
        angles = torch.tensor(train.setup.angles)[view_input.normalised.sum(2).argmax(1)].float()
        return (train.setup.pixels @ torch.stack([angles.cos(), angles.sin()])).movedim(2, 0)

    mean = views.mean_image(predict_ramp, observed, 6)
    inner = train.setup.pixels.norm(dim=2) < 0.9
    expected = predict_ramp(observed)
    torch.testing.assert_close(mean[:, inner], expected[:, inner], atol=1e-4, rtol=0)


def test_views_are_identity_without_training_augmentation():
    heads, disks = (
        get_training_set(make_small_task(f"{name}-full")) for name in ("shepp-logan", "disks")
    )
    observed = disks.observe(slice(1))
    assert eitbench.Views(heads, augment=True).of(observed, 8) == [None]
    assert eitbench.Views(disks, augment=False).of(observed, 8) == [None]
    views = eitbench.Views(disks, augment=True).of(observed, 8)
    assert len({(int(view.turns), int(view.signs)) for view in views}) == 8
