"""Outside controllers: NVLink logical partitions and composable GPUs."""
