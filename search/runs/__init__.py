"""What a run stores: its folder, study and trial records."""
