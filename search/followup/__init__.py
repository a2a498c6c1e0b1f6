"""Does further work with finished runs."""
