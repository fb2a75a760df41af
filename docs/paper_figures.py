"""Draws our versions of the diffusion paper's figures: `python -m docs.paper_figures`.

They use the fits of the suite `diffusion-paper`, which are computed if the workspace lacks them.
"""

from pathlib import Path
from typing import Any

from PIL import Image

from eitbench.runner.plot import plot_entries

MAX_WIDTH = 1000  # pixels
HEAD_ZOOM = -0.4, 0.4, -0.1, 0.7  # the upper part of the head phantom


def draw_figure(name: str, task: str, methods: list[str], **options: Any) -> None:
    """Write docs/`name`.png, downscaled and with a palette to keep the repository small."""
    path = Path(__file__).with_name(f"{name}.png")
    # The paper shows predictions without their errors and terminals.
    plot_entries(task, methods, path, show_errors=False, mark_terminals=not methods, **options)
    image = Image.open(path).convert("RGB")
    image.thumbnail((MAX_WIDTH, image.height))
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def list_paper_columns(dataset: str, noise_suffix: str) -> list[str]:
    """Return the columns of the paper's figures 7 to 10, as arguments of `--method`."""
    return [
        f"iae-net@{dataset}-full{noise_suffix}",
        "diffusion+iae-net",
        "iae-net",
        f"matrix-completion+iae-net@{dataset}-hierarchical-15pct{noise_suffix}",
    ]


if __name__ == "__main__":
    draw_figure("measurements", "disks-hierarchical-15pct", [], samples=[0, 1])
    disk_columns = [*list_paper_columns("disks", "-noise5"), "iae-net:clean:plain"]
    draw_figure("disks-noise5", "disks-submatrix-1pct-noise5", disk_columns)
    for noise_suffix in "", "-noise5":
        task = f"shepp-logan-small-submatrix-1pct{noise_suffix}"
        head_columns = list_paper_columns("shepp-logan-small", noise_suffix)
        draw_figure(f"heads{noise_suffix}", task, head_columns, samples=[0], zoom=HEAD_ZOOM)
