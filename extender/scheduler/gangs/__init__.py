"""Starts a gang all together or not at all, inside one NVLink domain."""
