"""What forecasts: the networks, the linear path and the baselines."""
