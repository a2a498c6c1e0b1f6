"""What may be tried: the spec, recipes, data readers, the catalog, splits and the leak audit."""
