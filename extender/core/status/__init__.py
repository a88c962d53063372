"""The fleet as people see it: one status for the terminal, JSON, the page and the gauges."""
