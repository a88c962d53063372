"""The `nvml` section of the plugin's settings."""

from extender.plugin.backends.nvidia.settings import NvidiaSettings


class NvmlSettings(NvidiaSettings):
    composable: bool = False
    """GPUs come and go: hold nothing open between polls, so that they can be detached."""
