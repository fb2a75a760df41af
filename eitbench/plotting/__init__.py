"""All drawing: colour scales, preview images, figures for print, and chart geometry."""
