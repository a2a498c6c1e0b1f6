"""Shows a run to a person, in the terminal and as a page. It computes nothing."""
