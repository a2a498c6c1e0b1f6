"""The order of a run's trials: pins, search, then confirmation."""
