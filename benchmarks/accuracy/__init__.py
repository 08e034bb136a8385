"""Forecast errors, and what ProbSparse costs in accuracy."""
