"""A run on disk: its folder, its record, and `Run`, which opens them."""
