"""A local control plane and simulated nodes, for the demo, tests and benchmarks."""
