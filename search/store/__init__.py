"""Stores a run: its folder, its study and its summary."""
