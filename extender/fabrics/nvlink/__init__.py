"""NVLink logical partitions, through NVIDIA's infra controller."""
