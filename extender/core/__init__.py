"""Every placement decision, with no I/O and no clock: callers pass the time in."""
