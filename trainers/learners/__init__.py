"""Turns a recipe and a fold into a predictor. Start reading at `trial.py`."""
