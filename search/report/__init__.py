"""Shows a run to a person, in the terminal, as a page and as files for a paper."""
