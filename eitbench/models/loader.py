"""Loads the model files that `Model.save` and `Pipeline.save` write."""

import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import torch

from eitbench.errors import UsageError, summarise_error
from eitbench.io.files import get_temporary_directory
from eitbench.loading.entries import ConfiguredMethod
from eitbench.models import migration
from eitbench.models.archive import ModelDescription, read_archive
from eitbench.models.model import Model, Pipeline


def load_model(path: str | Path, device: str | torch.device = "cpu") -> Model | Pipeline:
    """Load a saved model, on any machine that has the libraries which its method imports.

    The file holds the method's code, and **loading it runs that code**. Load only what you trust.

    Args:
        path: A file that `Model.save` or `Pipeline.save` wrote.
        device: The device onto which the fitted state is loaded, and on which it predicts.

    Returns:
        The model, or the pipeline of a completer and a reconstructor.

    Raises:
        UsageError: If the file is missing, corrupt or of a later format, or if its code
            cannot be imported or its state cannot be moved to `device`.

    Example:
        >>> import eitbench
        >>> eitbench.fit("disks-full", "background", quiet=True).save("background.model")
        >>> eitbench.load_model("background.model").method.name
        'background'
    """
    path, device = Path(path).expanduser(), torch.device(device)
    description, stages = read_archive(path)
    try:
        models = [_restore_model(method, state, description, device) for method, state in stages]
    except Exception as error:
        raise UsageError(
            f"{path}, saved by eitbench {description.version}, cannot be loaded: "
            f"{summarise_error(error)}"
        ) from error
    return Pipeline(*models) if len(models) > 1 else models[0]


def is_model_file(path: str | Path) -> bool:
    """Return whether `path` is a zip archive, as a model file is and a method's source is not."""
    return Path(path).is_file() and zipfile.is_zipfile(path)


def _restore_model(
    method: ConfiguredMethod, state: bytes, description: ModelDescription, device: torch.device
) -> Model:
    needs_migration, source = description.format == 1, method.source
    if needs_migration and source.pickle_hash:
        files = {
            name: migration.migrate_in_memory_module(content)
            for name, content in source.files.items()
        }
        method = replace(method, source=replace(source, files=files))
    method = method.materialise(get_temporary_directory())
    pickle_module = migration if needs_migration else pickle
    return Model.from_bytes(method, state, device, description.setup, pickle_module)
