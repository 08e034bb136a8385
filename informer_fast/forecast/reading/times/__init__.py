"""From cells to each row's time, on one clock and with one step."""
