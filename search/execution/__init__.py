"""Runs work on Ray Tune.

A `Job` is a function for a worker to call. `Workers` sends jobs out, and again if a worker is lost.
`Trials` turns the planner's plans into jobs, and records their outcomes. The rest serves `Workers`.
"""
