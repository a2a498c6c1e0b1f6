"""Works out what the trials show: effects, verdicts, test scores and errors."""
