"""The shelf: one small stored stage for each source, which can be probed and merged."""
