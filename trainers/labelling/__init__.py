"""Makes sources from unlabelled notes. Their labels are automatic."""
