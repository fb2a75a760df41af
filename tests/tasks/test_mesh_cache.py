"""Generated meshes are cached in a workspace, and travel with a pickled definition."""

import pickle
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import eitbench
from eitbench import UsageError
from eitbench.tasks import geometry, mesh_cache
from eitbench.tasks.geometry import SetupSpec
from tests.support.task_files import load_derived_task

SQUARE = (-1, -1), (1, -1), (1, 1), (-1, 1)
SPEC = SetupSpec(outline=SQUARE, boundary_nodes=20)
WORKSPACE = Path("workspace")


def clear_process_cache():
    """Forget all meshes, as a new process would."""
    mesh_cache.serialised_meshes.clear()
    geometry._build_meshed_domain.cache_clear()


@pytest.fixture
def generate_mesh(monkeypatch):
    """Start without meshes in the process, and count those that are generated."""
    monkeypatch.setattr(mesh_cache, "serialised_meshes", {})
    clear_process_cache()
    spy = Mock(wraps=SetupSpec._generate_mesh)
    monkeypatch.setattr(SetupSpec, "_generate_mesh", lambda spec: spy(spec))
    return spy


def assert_meshes_equal(actual, expected):
    for name in "nodes", "triangles", "boundary":
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


def test_build_domain_generates_mesh_once_for_a_workspace(generate_mesh):
    SPEC.build_domain(WORKSPACE)
    clear_process_cache()
    cached_mesh = SPEC.build_domain(WORKSPACE).mesh
    assert generate_mesh.call_count == 1
    assert_meshes_equal(cached_mesh, SPEC.build_outline().generate_mesh(20))
    assert len(SPEC.replace_fields(boundary_nodes=24).build_domain(WORKSPACE).mesh.boundary) == 24


def test_build_domain_uses_default_workspace_only_if_it_exists(generate_mesh):
    SPEC.build_domain()
    assert not Path(".eitbench").exists()
    SPEC.build_domain(Path(".eitbench"))
    clear_process_cache()
    SPEC.build_domain()
    assert generate_mesh.call_count == 1


@pytest.mark.parametrize("damage", ["truncated", "overwritten", "other mesh"])
def test_build_domain_replaces_damaged_cache_file(generate_mesh, damage):
    expected = SPEC.build_domain(WORKSPACE).mesh
    (path,) = WORKSPACE.glob("meshes/*")
    content = path.read_bytes()
    if damage == "truncated":
        path.write_bytes(content[:-100])
    elif damage == "overwritten":
        path.write_bytes(content[:800] + b"damaged!" + content[808:])
    else:
        SPEC.replace_fields(boundary_nodes=24).build_domain(Path("other"))
        next(Path("other").glob("meshes/*")).replace(path)
    generate_mesh.reset_mock()
    for _ in range(2):
        clear_process_cache()
        assert_meshes_equal(SPEC.build_domain(WORKSPACE).mesh, expected)
    assert generate_mesh.call_count == 1


def test_build_domain_works_if_cache_cannot_be_written(generate_mesh):
    WORKSPACE.mkdir()
    (WORKSPACE / "meshes").touch()
    assert len(SPEC.build_domain(WORKSPACE).mesh.boundary) == 20


def test_pickled_setup_spec_carries_its_generated_mesh(generate_mesh):
    expected = SPEC.build_domain().mesh
    pickled = pickle.dumps(SPEC)
    clear_process_cache()
    restored = pickle.loads(pickled)
    assert restored == SPEC
    assert_meshes_equal(restored.build_domain().mesh, expected)
    assert generate_mesh.call_count == 1


def test_dataset_caches_mesh_in_its_workspace(generate_mesh):
    eitbench.dataset("tiny.toml", workspace=WORKSPACE)
    assert len(list(WORKSPACE.glob("meshes/*.npz"))) == 1


def test_load_task_generates_no_mesh(generate_mesh):
    np.save("phantoms.npy", np.arange(1, 41).reshape(4, 10))
    fields = f"""
        setup = {{ boundary_nodes = 512, outline = {[list(corner) for corner in SQUARE]} }}
        phantoms.file = "phantoms.npy"
        train = 2
        validation = 1
        test = 1
    """
    assert load_derived_task("disks", fields).dataset.setup.shape == (512, 512)
    generate_mesh.assert_not_called()


def test_build_domain_rejects_outline_that_is_too_narrow():
    task = load_derived_task("disks", "setup.outline = [[-1, 0], [1, 0], [1, 0.001]]")
    with pytest.raises(UsageError, match=r"cannot mesh the setup's `outline`.*too narrow"):
        task.dataset.setup.build_domain()
