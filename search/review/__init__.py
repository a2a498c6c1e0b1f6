"""Showing a run to a person: leaderboard, result and report."""
