"""Record the golden answers: python -m tests.golden.record [METHOD ...]

It adds new cases and settings, and replaces the record of a method whose `version` was raised.
It never replaces a recorded answer or setting of the current version.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch

from tests.golden.cases import (
    compute_summary,
    get_method_classes,
    get_pinned_settings,
    list_cases,
)

RECORD_DIRECTORY = Path(__file__).parent / "records"
SIGNIFICANT_DIGITS = 5


def read_record(name):
    """The method's version, settings and answer summaries; empty if nothing is recorded."""
    path = RECORD_DIRECTORY / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def update_record(name, cls, workspace):
    record = read_record(name)
    if record.get("version") != cls.version:
        record = {"settings": {}, "answers": {}}
    settings = get_pinned_settings(cls)
    for group in settings.keys() & record["settings"].keys():
        settings[group] |= record["settings"][group]
    answers = {}
    for case in list_cases(name):
        summary = record["answers"].get(case) or compute_summary(case, workspace)
        answers[case] = [float(f"{value:.{SIGNIFICANT_DIGITS}g}") for value in summary]
    lines = [f'"version": {cls.version}', _format_table("settings", settings)]
    text = ",\n".join([*lines, _format_table("answers", answers)])
    (RECORD_DIRECTORY / f"{name}.json").write_text(f"{{\n{text}\n}}\n")


def _format_table(name, table):
    """One line for each key, so that a diff shows which cases changed."""
    rows = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    return f'"{name}": {{\n{rows}\n}}'


if __name__ == "__main__":
    torch.set_num_threads(1)
    classes = get_method_classes()
    with tempfile.TemporaryDirectory() as directory:
        for method_name in sys.argv[1:] or classes:
            update_record(method_name, classes[method_name], directory)
