"""Composable GPUs, through CoHDI's resources."""
