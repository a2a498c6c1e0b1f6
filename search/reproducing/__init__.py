"""Rerunning a paper: its rows as pins of one run, and their scores beside its own."""
