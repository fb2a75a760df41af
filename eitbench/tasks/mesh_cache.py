"""Cache of generated meshes, in this process and in the `meshes` directory of a workspace.

Generating a mesh with 512 boundary nodes takes tens of seconds. A cached mesh is an .npz archive
whose checksums reveal damage. NumPy is imported on first use, since listings import this module.
"""

from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from eitbench.errors import UsageError
from eitbench.io.files import compute_digest, resolve_workspace, write_file

if TYPE_CHECKING:
    from eitbench.domain.mesh import Mesh

#: Part of each key. It must rise if the archive's layout or a mesh generator changes.
FORMAT_VERSION = 1

#: The archive of each mesh that this process has generated, read or unpickled, by its key.
serialised_meshes: dict[str, bytes] = {}


def compute_key(outline: object, boundary_nodes: int) -> str:
    """Return the key of the mesh of `outline`, which is a name, a tuple of corners or None."""
    return f"v{FORMAT_VERSION}-{compute_digest(outline, boundary_nodes)}"


def ensure_mesh(key: str, generate_mesh: Callable[[], "Mesh"], workspace: Path | None) -> None:
    """Make a mesh available to `get_mesh`, generating it only if no cache has it.

    Args:
        key: The result of `compute_key`.
        generate_mesh: The function to call on a cache miss.
        workspace: The workspace in which to look for the mesh and to store it. None means the
            default workspace if that exists.
    """
    if workspace is None and key in serialised_meshes:
        return
    workspace = workspace or _find_default_workspace()
    path = workspace / "meshes" / f"{key}.npz" if workspace else None
    stored_archive = _read_archive(path, key) if path else None
    if key not in serialised_meshes:
        serialised_meshes[key] = stored_archive or _serialise_mesh(generate_mesh(), key)
    if path and not stored_archive:
        with suppress(OSError):  # a read-only workspace only costs time
            write_file(path, serialised_meshes[key])


def get_mesh(key: str) -> "Mesh":
    """Return a new copy of a mesh for which `ensure_mesh` has been called."""
    return _deserialise_mesh(serialised_meshes[key], key)


def _find_default_workspace() -> Path | None:
    try:
        workspace = resolve_workspace()
    except UsageError:
        return None
    return workspace if workspace.is_dir() else None


def _read_archive(path: Path, key: str) -> bytes | None:
    """Return the content of a cache file, or None if it is missing or damaged."""
    try:
        archive = path.read_bytes()
        _deserialise_mesh(archive, key)
    except Exception:  # the exception's type depends on which byte is damaged
        return None
    return archive


def _serialise_mesh(mesh: "Mesh", key: str) -> bytes:
    import numpy as np

    buffer = BytesIO()
    triangles, boundary = mesh.triangles.astype(np.int32), mesh.boundary.astype(np.int32)
    np.savez(buffer, key=key, nodes=mesh.nodes, triangles=triangles, boundary=boundary)
    return buffer.getvalue()


def _deserialise_mesh(archive: bytes, key: str) -> "Mesh":
    import numpy as np

    from eitbench.domain.mesh import Mesh

    with np.load(BytesIO(archive)) as arrays:
        if arrays["key"] != key:
            raise ValueError(f"expected the mesh {key}, but the archive holds {arrays['key']}")
        triangles, boundary = arrays["triangles"].astype(int), arrays["boundary"].astype(int)
        return Mesh(arrays["nodes"], triangles, boundary)
