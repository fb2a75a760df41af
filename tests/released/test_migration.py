"""The migration's tables name what exists, and its unpickler applies them."""

import pickle
import pkgutil

import pytest
import torch

import eitbench
from eitbench.models import migration


@pytest.mark.parametrize("old_path", migration.INTERNAL_CLASSES)
def test_unpickler_finds_each_internal_class(old_path):
    module, name = old_path.split(":")
    expected = pkgutil.resolve_name(f"eitbench.{migration.INTERNAL_CLASSES[old_path]}")
    assert migration.loads(f"ceitbench.{module}\n{name}\n.".encode()) is expected


def test_unpickler_finds_public_name_under_any_module_path():
    assert migration.loads(b"ceitbench.removed.module\nMesh\n.") is eitbench.Mesh


def test_unpickler_renames_method_of_base_class(monkeypatch):
    monkeypatch.setitem(migration.RENAMED_ATTRIBUTES, "Setup", {"old_name": "to_image"})
    method = migration.loads(b"ceitbench.physics.dtn\nDtNSetup.old_name\n.")
    assert method is eitbench.Setup.to_image


def test_unpickler_renames_attributes_and_buffers_before_upgrading_state(monkeypatch):
    model = eitbench.GaussianModel.__new__(eitbench.GaussianModel)
    torch.nn.Module.__init__(model)
    model.old_attribute = 3
    model.register_buffer("old_buffer", torch.ones(2))
    renames = {"old_attribute": "attribute", "old_buffer": "buffer"}
    monkeypatch.setitem(migration.RENAMED_ATTRIBUTES, "GaussianModel", renames)
    monkeypatch.setitem(
        migration.STATE_UPGRADES,
        "GaussianModel",
        lambda state: state.update(doubled=2 * state["attribute"]),
    )
    migrated = migration.loads(pickle.dumps(model))
    assert (migrated.attribute, migrated.doubled) == (3, 6)
    assert list(migrated.state_dict()) == ["buffer"]
    assert not hasattr(migrated, "old_attribute")


def test_unpickler_gives_added_settings_their_defaults():
    settings = eitbench.TrainingSettings(steps=7)
    del vars(settings)["batch"]
    assert migration.loads(pickle.dumps(settings)) == eitbench.TrainingSettings(steps=7)
