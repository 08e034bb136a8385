"""The operator beside its peers."""
