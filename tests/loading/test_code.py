"""Importing a method's code: every run sees its present modules, and no other method's."""

import importlib
import sys
from pathlib import Path

from tests.support.commands import run_serial
from tests.support.files import write_method, write_text

SCALED = "def reconstruct(self, observed): return super().reconstruct(observed) * {}"


def assert_follows_edits(method, set_level):
    """`set_level(level)` must make `method` answer with that constant."""
    set_level(1)
    first, ones = run_serial(method, "background")
    assert first.metrics == ones.metrics, first.reason
    set_level(2)
    second, twos = run_serial(method, write_method("twos", SCALED.format(2)))
    assert second.metrics == twos.metrics != first.metrics


def test_import_code_gives_each_method_its_own_helper():
    methods = [
        write_method(name, SCALED.format("helper.LEVEL"), "import helper", f"{name}/{name}.py")
        for name in ("one", "two")
    ]
    write_text("one/helper.py", "from deeper import LEVEL")
    write_text("one/deeper.py", "LEVEL = 1.0")
    write_text("two/helper.py", "LEVEL = 2.0")
    one, two = run_serial(*methods)
    assert one.metrics["re"] != two.metrics["re"]
    write_text("one/unrelated.py", "")
    assert [result.cached for result in run_serial(*methods, reuse=True)] == [True, True]
    write_text("one/deeper.py", "LEVEL = 2.0")
    one, two = run_serial(*methods, reuse=True)
    assert (one.cached, two.cached, one.metrics) == (False, True, two.metrics)
    assert not list(Path().rglob("__pycache__"))


def test_import_code_ignores_callers_stale_helper(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_text("stale_helper.py", "LEVEL = 5")
    stale_module = importlib.import_module("stale_helper")
    write_text("stale_helper.py", "LEVEL = 1")
    method = write_method("mine", SCALED.format("stale_helper.LEVEL"), "import stale_helper")
    mine, baseline = run_serial(method, "background")
    assert mine.metrics == baseline.metrics
    assert sys.modules.pop("stale_helper") is stale_module


def test_import_code_follows_library_that_is_not_installed(monkeypatch):
    write_text("libraries/loose/__init__.py", "from .deeper import LEVEL")
    monkeypatch.syspath_prepend(Path("libraries").resolve())
    method = write_method("mine", SCALED.format("loose.LEVEL"), "import loose")
    assert_follows_edits(
        method, lambda level: write_text("libraries/loose/deeper.py", f"LEVEL = {level}")
    )


def test_import_code_follows_library_that_method_adds_to_path():
    head = "import sys; sys.path.insert(0, os.path.abspath('elsewhere'))"
    method = write_method("mine", SCALED.format("__import__('late').LEVEL"), head)
    assert_follows_edits(method, lambda level: write_text("elsewhere/late.py", f"LEVEL = {level}"))


def test_import_code_follows_edits_of_installed_method(monkeypatch):
    write_method("plugged", SCALED.format("LEVEL"), "from .level import LEVEL", "site/plug/impl.py")
    write_text("site/plug/__init__.py", "")
    write_text("site/plug-1.dist-info/METADATA", "Name: plug\nVersion: 1")
    write_text(
        "site/plug-1.dist-info/entry_points.txt", "[eitbench.methods]\nplugged = plug.impl:Mine"
    )
    monkeypatch.syspath_prepend(Path("site").resolve())
    assert_follows_edits(
        "plugged", lambda level: write_text("site/plug/level.py", f"LEVEL = {level}")
    )
