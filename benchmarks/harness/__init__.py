"""What every suite shares: settings, timers, memory probes and the report."""
