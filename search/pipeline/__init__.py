"""Takes a run through its steps. Start reading at `run.py`."""
