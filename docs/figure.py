"""Draws the README's figure from the published previews: `python -m docs.figure`."""

from PIL import Image, ImageDraw, ImageFont

from docs.tables import ROOT, load_published_board
from eitbench.plotting.preview_images import fit_layer_scales, render_strip
from eitbench.results.previews import FIXED_SAMPLE_COUNT, TILE_SIZE, decode_previews

ENTRIES = "polar-net", "diffusion+iae-net", "irgn"
TASK = "disks-submatrix-1pct"
WIDTH, ROW_HEIGHT, LABEL_WIDTH, MARGIN, FONT_SIZE = 710, 134, 158, 6, 16  # pixels


def draw_figure() -> Image.Image:
    """Return the truth of the first samples, above the best row of each of `ENTRIES`."""
    task_board = load_published_board().tasks[TASK]
    best_results = {row.entry: row.first_result for row in reversed(task_board.ranked_rows)}
    previews = {entry: decode_previews(best_results[entry]) for entry in ENTRIES}
    rows = [("truth", previews[ENTRIES[0]], "truth")]
    rows += [(entry, previews[entry], "image") for entry in ENTRIES]
    scales = fit_layer_scales(previews[ENTRIES[0]], task_board.task)
    figure = Image.new("RGB", (WIDTH, ROW_HEIGHT * len(rows) + MARGIN), "white")
    font = ImageFont.load_default(FONT_SIZE)
    for row_index, (label, samples, layer) in enumerate(rows):
        fixed = [samples[index] for index in range(FIXED_SAMPLE_COUNT)]
        strip = render_strip(fixed, layer, scales, task_board.task).convert("RGBA")
        top = MARGIN + ROW_HEIGHT * row_index
        figure.paste(strip, (LABEL_WIDTH, top), mask=strip)
        label_position = 2 * MARGIN, top + TILE_SIZE // 2
        ImageDraw.Draw(figure).text(label_position, label, "black", font, anchor="lm")
    return figure


if __name__ == "__main__":
    draw_figure().save(ROOT / "docs" / "reconstructions.png", optimize=True)
