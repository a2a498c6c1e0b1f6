"""Mirrors a run to MLflow, and serves MLflow's UI."""
