"""Makes room for pods that do not fit: preemption, look-ahead and the starvation guard."""
