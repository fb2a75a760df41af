"""Decides whether a result was produced by the current code of its methods.

A built-in method is identified by its declared `version`, which the golden tests enforce, so a
refactoring leaves its results current. Any other method is identified by its source hash.
"""

from collections.abc import Container, Mapping

from eitbench.results.schema import MethodRecord, Result

#: Source hashes of version 1 of each built-in method, for result files without a `version`.
VERSION_1_SOURCE_HASHES = {
    "background": "e1aca538a2062292f20c",
    "d-bar": "7ae2b422441aec9d06fb",
    "deeponet": "5eec8b87739d3d2f8b01",
    "diffusion": "75315b1458b4b05d9ba4",
    "gaussian": "c9050620b01aab37d8a5",
    "gaussian-completion": "179c0c1cb6840a2f20f4",
    "greit": "00546c7cdeea7fa3c8cf",
    "iae-net": "5196a291661585799eaa",
    "irgn": "368e4af2276c62e2468c",
    "matrix-completion": "0573c287c755738f2301",
    "mean": "261f33b3747ad4e09a78",
    "noser": "efae8e967cc65dfd2847",
    "polar-completion": "e11b84f871b4320d8bf7",
    "polar-net": "c620bac216508446dc34",
    "tv": "a93a592a2b2b1c90ea7d",
    "unet": "61f493343492f468a8c0",
}


def is_built_in(method: MethodRecord, built_in_names: Container[str]) -> bool:
    """Return whether `method` records an unmodified built-in method. An edited one has `files`."""
    return method.name in built_in_names and method.files is None


def is_current(
    method: MethodRecord, built_in_versions: Mapping[str, int], latest_hash: str | None = None
) -> bool:
    """Return whether `method` records the current code of the method of its name.

    Args:
        method: One of the `methods` of a result.
        built_in_versions: The installed version of each built-in method, by name.
        latest_hash: The source hash with which user code of this name ran last. If it is None,
            user code counts as current.
    """
    if is_built_in(method, built_in_versions):
        return method.version == built_in_versions[method.name]
    return latest_hash in (None, method.hash)


def add_missing_versions(result: Result) -> Result:
    """Return `result` with version 1 for each method that has a hash of version 1 and no version.

    Any other source hash belongs to unknown code, whose version remains None.
    """
    methods = tuple(
        method.model_copy(update={"version": 1})
        if method.version is None and VERSION_1_SOURCE_HASHES.get(method.name) == method.hash
        else method
        for method in result.methods
    )
    return result.model_copy(update={"methods": methods})
