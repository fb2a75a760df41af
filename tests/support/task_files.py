"""Task files that derive from a built-in dataset."""

from eitbench import load_task
from tests.support.files import write_text


def load_derived_task(base_name, dataset_fields):
    """Write and load `mine.toml`, whose dataset has this base and these lines of TOML."""
    return load_task(write_text("mine.toml", f'[dataset]\nbase = "{base_name}"\n{dataset_fields}'))
