"""Holds one module for each type of label, with all that is particular to it. None loads torch."""
