"""Records the source hashes that identify the unmodified built-in methods.

A maintainer runs `python -m eitbench.loading.checksums` after editing a built-in method. Until
then the edited method is user code.
"""

import json

from eitbench.io.files import write_file
from eitbench.loading.discovery import list_built_in_methods
from eitbench.loading.source import CHECKSUMS_PATH, Source


def compute_checksums() -> dict[str, str]:
    """Return the source hash of each method in `methods/`, by name."""
    return {listing.name: Source.read(listing).hash for listing in list_built_in_methods()}


if __name__ == "__main__":
    text = json.dumps(compute_checksums(), indent=2, sort_keys=True)
    write_file(CHECKSUMS_PATH, f"{text}\n".encode())
