"""What the backends for NVIDIA hardware share."""
