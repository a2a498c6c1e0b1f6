"""Data sets as users have them: a file becomes a table, and a table becomes examples."""
