"""Reads the phantom and mask files that a task file names. Python files are parsed, never run."""

import ast
import hashlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from eitbench.domain.grids import IMAGE_PIXELS
from eitbench.errors import UsageError, make_unknown_name_error, make_validation_error
from eitbench.io.arrays import NPY_ARRAY_NAME, load_arrays
from eitbench.io.files import read_file
from eitbench.tasks.base import Spec
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.readings import get_measurable_mask, validate_masks
from eitbench.tasks.specs import Dataset, Split
from eitbench.tasks.user_data import UserContent, UserData

MAX_SOURCE_BYTES = 5_000_000


class _FileReference(Spec):
    """The table by which a task file names a function or an array in another file."""

    file: str
    function: str | None = None
    array: str | None = None


def load_user_files(fields: dict[str, Any], task_path: Path) -> dict[str, Any]:
    """Return a task's fields with each phantom or mask file replaced by its hash and content.

    File names are relative to the directory of `task_path`.

    Raises:
        UsageError: A file is missing, or its content is invalid.
    """
    fields, dataset = dict(fields), dict(fields["dataset"])
    directory = task_path.parent
    try:
        setup = SetupSpec.model_validate(dataset.get("setup", {}))
        for key in "phantoms", "test_phantoms":
            if _is_file_reference(dataset.get(key)):
                dataset[key] = _load_phantoms(_FileReference(**dataset[key]), directory, setup)
        if _is_file_reference(fields.get("mask")):
            fields["mask"] = _load_masks(_FileReference(**fields["mask"]), directory, setup)
    except ValidationError as error:
        raise make_validation_error(task_path, error) from None
    return fields | {"dataset": dataset}


def list_file_rows(dataset: Dataset, split: Split) -> list[np.ndarray]:
    """Return the rows of a phantom file that belong to `split`; none if it uses no array file."""
    user_data, offset = dataset.get_phantoms(split).own, dataset.get_first_row(split)
    if user_data is None or user_data.count is None:
        return []
    return [user_data.get_row(offset + index) for index in dataset.get_indices(split)]


def hash_phantom(phantom: np.ndarray) -> int:
    """Hash a float32 phantom's values. Hashes are comparable within one process only."""
    return hash(phantom.tobytes())


def warn_about_shared_phantoms(dataset: Dataset, task_path: Path) -> None:
    """Warn if a test row of a phantom file equals a training row or a validation row."""
    training_rows = list_file_rows(dataset, "train") + list_file_rows(dataset, "validation")
    training_hashes = set(map(hash_phantom, training_rows))
    shared_count = sum(
        hash_phantom(row) in training_hashes for row in list_file_rows(dataset, "test")
    )
    if shared_count:
        warnings.warn(
            f"{task_path}: {shared_count} test phantoms are also in the training or validation "
            "split",
            stacklevel=2,
        )


def _is_file_reference(value: object) -> bool:
    return isinstance(value, dict) and "file" in value


def _load_phantoms(reference: _FileReference, directory: Path, setup: SetupSpec) -> dict[str, Any]:
    """Return the fields of `Phantoms`. The element count is checked later, as it needs the mesh."""
    path = directory / reference.file
    if path.suffix == ".py":
        return {"family": "own", "own": _load_function_source(path, reference)}
    phantoms = _load_array(path, reference, "conductivity", "image")
    image_shape = IMAGE_PIXELS.shape[:2]
    are_images = phantoms.shape[1:] == image_shape
    if not phantoms.size or not (phantoms.ndim == 2 or are_images):
        raise UsageError(
            f"{path}: phantoms must be (n, elements) or (n, {image_shape[0]}, {image_shape[1]}), "
            f"not {phantoms.shape}"
        )
    with np.errstate(over="ignore"):  # an overflow is reported below, as a non-finite value
        phantoms = np.array(phantoms, "<f4", order="C")
    if are_images:
        phantoms[:, ~setup.build_outline().contains(IMAGE_PIXELS)] = 1
    is_valid = (np.isfinite(phantoms) & (phantoms > 0)).reshape(len(phantoms), -1).all(1)
    if not is_valid.all():
        raise UsageError(
            f"{path}: phantom {is_valid.argmin()}, counting from 0, has values that are "
            "at or below zero, or not finite: a conductivity must be positive"
        )
    return {"family": "own", "own": _wrap_array(path, phantoms)}


def _load_masks(reference: _FileReference, directory: Path, setup: SetupSpec) -> dict[str, Any]:
    """Return the fields of `Mask`."""
    path = directory / reference.file
    if path.suffix == ".py":
        return {"kind": "own", "own": _load_function_source(path, reference)}
    is_measurable = get_measurable_mask(setup)
    masks = validate_masks(_load_array(path, reference, "mask"), is_measurable, str(path))
    rate = np.count_nonzero(masks) / (len(masks) * np.count_nonzero(is_measurable))
    return {"kind": "own", "rate": float(rate), "own": _wrap_array(path, masks)}


def _load_array(path: Path, reference: _FileReference, *default_names: str) -> np.ndarray:
    """Load the real array that `reference` names, or else the first of `default_names`."""
    if reference.function:
        raise UsageError(f"{path}: only a .py file has a `function`; name an `array` instead")
    if path.suffix.lower() not in (".npz", ".npy", ".mat"):
        raise UsageError(f"{path}: the file name must end in .npz, .npy, .mat or .py")
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    if path.suffix.lower() == ".npy":
        default_names = (NPY_ARRAY_NAME,)
    names = (reference.array,) if reference.array else default_names
    name, array = next(iter(load_arrays(path, *names).items()))
    if np.iscomplexobj(array):
        raise UsageError(f"{path}: `{name}` must be real, not {array.dtype}")
    return array


def _wrap_array(path: Path, array: np.ndarray) -> UserData:
    # The hash covers the values, not the file, whose header holds a timestamp.
    array = np.ascontiguousarray(array)
    user_data = UserData(sha256=hashlib.sha256(array.data).hexdigest(), count=len(array))
    return user_data.with_content(UserContent(str(path), rows=array))


def _load_function_source(path: Path, reference: _FileReference) -> UserData:
    if reference.array:
        raise UsageError(f"{path}: a .py file has a `function`, not an `array`")
    # Git may have converted the line endings, which must not change the fingerprint.
    code = read_file(path, MAX_SOURCE_BYTES).replace(b"\r\n", b"\n")
    try:
        statements = ast.parse(code, str(path)).body
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None
    function_names = [node.name for node in statements if isinstance(node, ast.FunctionDef)]
    name = reference.function or (function_names[0] if len(function_names) == 1 else "")
    if name not in function_names:
        raise UsageError(f"{path}: {make_unknown_name_error('`function`', name, function_names)}")
    user_data = UserData(sha256=hashlib.sha256(code).hexdigest(), function=name)
    # The path becomes the module's `__file__`, which must hold in any working directory.
    return user_data.with_content(UserContent(str(path.absolute()), code=code))
