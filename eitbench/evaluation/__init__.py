"""Validates answers, scores them, and exchanges data and answers through files."""
