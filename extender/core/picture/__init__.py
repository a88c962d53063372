"""The fleet as people see it: one picture for the terminal, JSON, the page and the gauges."""
