"""Synchronises a workspace's result files with an MLflow tracking store."""
