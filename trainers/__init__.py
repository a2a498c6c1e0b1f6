"""How one recipe becomes a model."""
