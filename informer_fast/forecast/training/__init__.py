"""From a table and options to trained weights."""
