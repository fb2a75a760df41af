"""A published row is current by its method's declared `version`. These tests hold the declaration.

If one fails, a change has moved a method's answers. Either undo that, or raise the method's
`version`, run `python -m tests.golden.record`, and rerun and publish the method's rows.
"""

import pytest

from tests.golden.cases import (
    compute_summary,
    get_method_classes,
    get_pinned_settings,
    list_cases,
    list_moved_cases,
)
from tests.golden.record import read_record

CLASSES = get_method_classes()
ADVICE = (
    "If the change is intended, raise the method's `version`, run "
    "`python -m tests.golden.record`, and rerun its published rows."
)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("golden")


@pytest.mark.parametrize("name", CLASSES)
def test_method_gives_golden_answers(name, workspace):
    record = read_record(name)
    assert record.get("version") == CLASSES[name].version, f"{name} has no record of this version"
    assert list(record["answers"]) == list_cases(name), f"{name} has unrecorded cases"
    actual = {case: compute_summary(case, workspace) for case in record["answers"]}
    moved = list_moved_cases(actual, record["answers"])
    assert not moved, f"The answers of {name} moved: {', '.join(moved)}. {ADVICE}"


@pytest.mark.parametrize("name", CLASSES)
def test_method_has_pinned_settings(name):
    assert get_pinned_settings(CLASSES[name]) == read_record(name)["settings"], (
        f"The defaults, presets or variants of {name} changed. {ADVICE}"
    )
