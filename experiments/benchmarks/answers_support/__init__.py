"""Holds what the benchmarks of thresholds, label priority and matching share."""
