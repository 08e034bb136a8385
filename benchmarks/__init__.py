"""The operator's time and memory beside its peers: `python -m benchmarks --help`."""
