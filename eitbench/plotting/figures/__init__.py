"""Figures for print: a task's samples, and the predictions of entries for them."""
