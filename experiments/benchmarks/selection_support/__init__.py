"""The problems and the runners of selection.py."""
