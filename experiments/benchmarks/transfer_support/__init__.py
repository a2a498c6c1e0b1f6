"""The parts of `transfer.py`: its data, and its recorded fits."""
