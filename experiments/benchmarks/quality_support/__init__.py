"""The targets and contenders of `quality.py`."""
