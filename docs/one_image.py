"""Write the DeepONet paper's table 3 into docs/results.md: python -m docs.one_image.

As in the paper, each noise level is sampled ten times on one phantom. The script uses the fits of
the suite `deeponet-paper`, and computes any that the workspace lacks.
"""

import re
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

import eitbench
from docs.tables import render_markdown_table

ENTRIES = "deeponet", "irgn"
NOISE_PERCENTS = 1, 2, 3, 5, 9
PHANTOM_PATH = Path(__file__).resolve().with_name("one_circle.py")
TASK_TEMPLATE = """
metric = "weighted_l2"
noise = {noise}
train_noise = 0.01

[dataset]
base = "anomalies"
symmetric = true
test = 10
test_phantoms = {{ file = "{file}", function = "draw_circle" }}
"""


def compute_scores(entry: str, percent: int) -> list[float]:
    """Return the weighted L2 error for each of ten noise samples at `percent` noise."""
    with TemporaryDirectory() as directory:
        task = Path(directory, f"one-image-noise{percent}.toml")
        text = TASK_TEMPLATE.format(noise=percent / 100, file=PHANTOM_PATH.as_posix())
        task.write_text(text, encoding="utf-8")
        (result,) = eitbench.run(task, entry, preset="standard", serial=True, tracking=False)
    return result.samples["weighted_l2"]


if __name__ == "__main__":
    rows = [["entry", *(f"noise{percent}" for percent in NOISE_PERCENTS)]]
    for entry in ENTRIES:
        scores = [compute_scores(entry, percent) for percent in NOISE_PERCENTS]
        rows.append([entry, *(f"{fmean(row):.2f} ± {stdev(row):.2f}" for row in scores)])
    page = Path(__file__).with_name("results.md")
    block = f"<!-- one image -->\n{render_markdown_table(rows)}\n<!-- end -->"
    text = re.sub(r"(?s)<!-- one image -->.*?<!-- end -->", block, page.read_text("utf-8"))
    page.write_text(text, encoding="utf-8")
