"""Score tables: their layout, paired comparisons, and Markdown, LaTeX, CSV and JSON output."""
