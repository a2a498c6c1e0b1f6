"""The shipped model: writing its folder, and predicting from it."""
