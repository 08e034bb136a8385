"""Other codebases before and after `swap`."""
