"""Paths of the checkout and the test data, and helpers that write input files."""

import os
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


TEST_DATA_DIRECTORY = Path(os.environ.get("EITBENCH_TEST_DATA", ROOT.parent / "shared" / "data"))


needs_data = pytest.mark.skipif(
    not TEST_DATA_DIRECTORY.exists(), reason="set EITBENCH_TEST_DATA to the measured data"
)


def write_text(name, text):
    """Write dedented `text`, creating parent directories, and return the path."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def write_method(name, body, head="", file=None):
    """Write a reconstructor that answers with ones, unless the class `body` overrides that."""
    text = f"""import os, time, torch, eitbench
{textwrap.dedent(head)}
class Base(eitbench.Reconstructor):
    def reconstruct(self, observed):
        return torch.ones(len(observed), 128, 128)

class Mine(Base):
    name = "{name}"
{textwrap.indent(textwrap.dedent(body), "    ")}
"""
    return str(write_text(file or f"{name}.py", text))
