"""The settings of making room."""

from pydantic import Field

from extender.runtime.settings import Seconds, Section


class RoomSettings(Section):
    preemption: bool = True
    """Evict pods of lower priority when enough GPUs are free but not as one set."""
    look_ahead: bool = True
    """Keep small pods off a set that a waiting larger pod is about to get."""
    patience: Seconds = 60.0
    """How long a draining set or a terminating pod counts as room on its way."""
    starvation_after: Seconds = 1800.0
    """How long a pod of several GPUs waits before a set is held for it to drain."""
    starvation_hold: Seconds = 4 * 3600.0
    """How long that set is held. The pod then waits `starvation_after` for another."""
    starvation_share: float = Field(default=0.1, ge=0, le=1)
    """The share of the GPUs that may be held so, though always one set. 0 turns the guard off."""
