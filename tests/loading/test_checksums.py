"""The record that identifies the unmodified built-in methods."""

import json

from eitbench.loading.checksums import compute_checksums
from eitbench.loading.source import CHECKSUMS_PATH


def test_checksums_match_built_in_methods():
    recorded = json.loads(CHECKSUMS_PATH.read_text()) if CHECKSUMS_PATH.exists() else {}
    assert recorded == compute_checksums(), "run: python -m eitbench.loading.checksums"
