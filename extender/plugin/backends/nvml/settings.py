"""The `nvml` section of the plugin's settings."""

from typing import Literal

from extender.plugin.backends.nvidia.settings import NvidiaSettings


class NvmlSettings(NvidiaSettings):
    composable: bool = False
    """GPUs come and go: hold nothing open between polls, so that they can be detached."""
    links: Literal["required", "preferred"] = "required"
    """Where NVLink joins only some GPUs, whether a pod's GPUs must be joined or only should be."""
