"""Mirroring a run to MLflow."""
