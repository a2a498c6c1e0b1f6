"""Orders a run's work: screening, pins, search, then confirmation."""
