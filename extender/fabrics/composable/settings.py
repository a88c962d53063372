"""The settings of composable GPUs."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from extender.records.base import MOST_DEVICES
from extender.runtime.settings import Seconds, Section


class ComposableSettings(Section):
    enabled: bool = False
    """Follow CoHDI's resources, and withhold the GPUs that are changing or unhealthy."""
    withhold_warning: bool = False
    """Also withhold a GPU whose status in the fabric is Warning."""
    gpu_operator_namespace: str = Field(default="gpu-operator", min_length=1)
    """Where CoHDI's operator looks for the two DaemonSets that it restarts."""
    grow: bool = False
    """Compose GPUs for waiting pods, on nodes labelled fabricfit.io/composable-model."""
    give_back: bool | None = None
    """Return the GPUs that fabricfit composed once their node is idle. By default, as `grow`."""
    max_gpus: int = Field(default=8, ge=1, le=MOST_DEVICES)
    """The most GPUs that a node may have after growing, its fixed ones included."""
    at_once: PositiveInt = 4
    """How many nodes may be growing with one model at a time."""
    grow_after: Seconds = 10.0
    """How long a pod must have been refused before GPUs are composed for it."""
    idle: Seconds = 600.0
    """How long a node must have had no GPU pod before its composed GPUs go back."""
    deadline: Seconds = 900.0
    """How long attaching or detaching may take before it is reported, and ended if it is ours."""
    rest: Seconds = 900.0
    """How long a node that failed to grow is left alone."""

    @property
    def gives_back(self) -> bool:
        return self.grow if self.give_back is None else self.give_back

    @model_validator(mode="after")
    def _acts_only_when_enabled(self) -> Self:
        if (self.grow or self.give_back) and not self.enabled:
            raise ValueError("grow and give_back need composable.enabled; set it, or turn them off")
        return self
