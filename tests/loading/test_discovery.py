"""Finding methods, and telling built-in code from user code."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest

import eitbench
from eitbench.loading import discovery, source
from eitbench.loading.checksums import compute_checksums
from eitbench.loading.entries import has_user_code
from eitbench.results.entry_names import EntryPart, format_entry, parse_entry
from tests.support.commands import run_serial
from tests.support.files import ROOT, write_method, write_text


def test_list_methods_includes_installed_package(monkeypatch):
    write_method("plugged", "", "from . import helper", "site/plug/impl.py")
    write_text("site/plug/helper.py", "")
    write_text("site/plug/__init__.py", "from .impl import Mine")
    write_text("site/plug-1.dist-info/METADATA", "Name: plug\nVersion: 1")
    write_text("site/plug-1.dist-info/entry_points.txt", "[eitbench.methods]\nplugged = plug:Mine")
    monkeypatch.syspath_prepend(Path("site").resolve())
    assert "plugged" in [listing.name for listing in eitbench.list_methods()]
    assert has_user_code("plugged")
    plugged, baseline = run_serial("gaussian-completion+plugged", "background")
    assert plugged.metrics["re"] == baseline.metrics["re"]


@pytest.mark.parametrize(
    ("body", "expected"), [("", 1), ("version = 3", 3), ("version = 'beta'", 1), ("version = 0", 1)]
)
def test_result_records_declared_version(body, expected):
    method = write_method("mine", body)
    assert (
        discovery.find_method(method).version
        == run_serial(method)[0].methods[0].version
        == expected
    )


def test_run_marks_other_code_under_built_in_name_as_custom():
    (result,) = run_serial(write_method("mean", ""))
    assert result.custom and result.methods[0].files


def test_run_treats_unmodified_copy_as_built_in():
    copy = str(shutil.copytree(ROOT / "methods" / "mean", "copy"))
    (first,), (second,) = run_serial(copy), run_serial(copy)
    assert (first.custom, first.methods[0].files, second.cached) == (False, None, True)


def test_run_treats_built_in_edited_in_place_as_user_code(monkeypatch):
    checkout = shutil.copytree(
        ROOT / "methods" / "background", Path.cwd() / "methods" / "background"
    ).parent
    monkeypatch.setattr(discovery, "BUNDLED_DIRECTORY", checkout.parent)
    list_uncached = discovery.list_built_in_methods.__wrapped__
    for module in "discovery", "source", "checksums":
        monkeypatch.setattr(f"eitbench.loading.{module}.list_built_in_methods", list_uncached)
    checksums_path = write_text("methods/checksums.json", json.dumps(compute_checksums()))
    monkeypatch.setattr(source, "CHECKSUMS_PATH", checksums_path.resolve())
    run_background = partial(run_serial, "background", task="disks-full", limit=2)
    (unmodified,) = run_background()
    with (checkout / "background" / "background.py").open("a") as file:
        file.write("# an edit\n")
    (first,), (second,) = run_background(), run_background()
    assert not unmodified.custom and first.custom and not second.cached
    assert first.path != unmodified.path and list(first.methods[0].files) == ["background.py"]


def test_parse_entry_sorts_variants_and_round_trips():
    parts = parse_entry("diffusion:b:a:b+mine.py")
    assert parts == [EntryPart("diffusion", ("a", "b")), EntryPart("mine.py")]
    assert format_entry(parts) == "diffusion:a:b+mine.py"


def test_parse_entry_keeps_existing_path_whole():
    assert parse_entry(str(write_text("c++/a:b.py", ""))) == [EntryPart("c++/a:b.py")]
