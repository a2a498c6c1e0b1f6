"""The YAML file that describes a search, one module a section."""
