"""A result of a built-in method is current by its version, and any other by its source hash."""

import json
import subprocess
import sys
from functools import cache

import pytest

from eitbench import load_results
from eitbench.loading.discovery import list_built_in_methods
from eitbench.loading.entries import resolve_entry
from eitbench.results.schema import MethodRecord
from eitbench.results.store import PUBLISHED_RESULTS_DIRECTORY, read_result
from eitbench.results.validation import find_submitted_files, read_published_result
from eitbench.results.verified import is_verified, read_verified_record
from eitbench.results.versions import VERSION_1_SOURCE_HASHES, is_current
from tests.support.commands import run_serial
from tests.support.files import write_method, write_text

MEAN_PATH = PUBLISHED_RESULTS_DIRECTORY / "disks-full" / "mean.json"


def make_record(**fields):
    return MethodRecord(**{"name": "mean", "hash": "a", "version": 2, "settings": {}} | fields)


def test_published_results_are_valid_verified_and_current():
    versions = {listing.name: listing.version for listing in list_built_in_methods()}
    record = read_verified_record(PUBLISHED_RESULTS_DIRECTORY)
    paths = list(find_submitted_files([PUBLISHED_RESULTS_DIRECTORY]))
    assert len(paths) >= 633
    for path in paths:
        result = read_published_result(path)
        assert all(is_current(method, versions) for method in result.methods), f"rerun {path}"
        if result.about.authors == "The eitbench contributors":
            assert is_verified(path, record), path


def test_published_results_have_settings_of_installed_methods():
    """`verify --rerun` would flag a result whose settings differ."""
    built_in_names = {listing.name for listing in list_built_in_methods()}
    resolve_cached = cache(resolve_entry)
    for result in load_results(published=True):
        if result.methods and {method.name for method in result.methods} <= built_in_names:
            entry = resolve_cached(result.entry, result.preset or "quick")
            for stored, installed in zip(result.methods, entry.methods, strict=True):
                expected = stored.replace_fields(settings=installed.settings).numerical_settings
                assert stored.numerical_settings == expected, result.path


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, True),
        ({"hash": "refactored"}, True),
        ({"version": 1}, False),
        ({"version": None}, False),
        ({"files": {}, "version": 1}, True),
        ({"files": {}, "hash": "older"}, False),
        ({"name": "mine", "hash": "older"}, False),
        ({"name": "mine", "version": None}, True),
    ],
    ids=str,
)
def test_is_current_compares_version_of_built_in_method_and_hash_of_user_code(fields, expected):
    assert is_current(make_record(**fields), {"mean": 2}, latest_hash="a") == expected


@pytest.mark.parametrize(
    ("source_hash", "stored_version", "expected"),
    [
        (VERSION_1_SOURCE_HASHES["mean"], None, 1),
        (VERSION_1_SOURCE_HASHES["gaussian"], None, None),
        ("0" * 20, None, None),
        ("0" * 20, 3, 3),
    ],
)
def test_read_result_infers_version_only_from_released_hash(source_hash, stored_version, expected):
    fields = json.loads(MEAN_PATH.read_text())
    fields["methods"][0].pop("version", None)
    fields["methods"][0]["hash"] = source_hash
    if stored_version:
        fields["methods"][0]["version"] = stored_version
    result = read_result(write_text("mean.json", json.dumps(fields)))
    assert result.methods[0].version == expected
    if expected:
        fields["methods"][0]["version"] = expected
    assert result.model_dump(mode="json", exclude_none=True) == fields


def test_run_records_declared_versions_in_format_1():
    results = run_serial("mean", write_method("mine", "version = 3"))
    stored = [json.loads(result.path.read_text()) for result in results]
    assert [(fields["format"], fields["methods"][0]["version"]) for fields in stored] == [
        (1, 1),
        (1, 3),
    ]
    built_in_record, user_record = (read_result(result.path).methods[0] for result in results)
    assert (built_in_record.code_identity, user_record.code_identity) == (1, user_record.hash)


def test_numerical_settings_omit_execution_settings():
    record = make_record(settings={"steps": 3, "cuda_graph": True, "compile": False})
    assert record.numerical_settings == {"steps": 3}


def test_is_current_imports_no_torch():
    script = "import sys, eitbench.results.versions; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
