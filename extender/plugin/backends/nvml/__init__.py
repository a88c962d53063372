"""GPUs on the NVIDIA driver whose links need no activation."""
