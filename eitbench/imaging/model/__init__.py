"""The forward model of a recording, its calibration and its linearisation."""
