"""The settings of gangs."""

from pydantic import Field

from extender.runtime.settings import Seconds, Section


class GangSettings(Section):
    enabled: bool = True
    """Start each gang all together or not at all. If off, its members are placed one by one."""
    max_size: int = Field(default=256, ge=1)
    """The most pods in one gang. A larger gang is refused, and told so."""
    hold_timeout: Seconds = 120.0
    """How long a gang's sets are held for it to bind, before it is planned afresh."""
    leader_wait: Seconds = 3.0
    """How long a leader waits for its workers to be created, before it starts ahead of them."""
    worker_timeout: Seconds = 1800.0
    """How long sets are held for workers that are created only once their leader runs."""
    replacement_timeout: Seconds = 120.0
    """How long the set of a member that failed or was deleted is held for its replacement."""
    evict_stuck: bool = True
    """Evict a gang that could start only in part, or that is deadlocked with another."""
    stuck_timeout: Seconds = 300.0
    """How long such a gang may wait first."""
