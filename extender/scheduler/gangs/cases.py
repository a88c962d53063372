"""What is remembered of a gang while it waits. All of it can be learnt again after a restart."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from extender.core.gangs.members import GangMembers
from extender.scheduler.attempts import Attempt
from extender.scheduler.gangs.sharing import Sharing


class State(Enum):
    """A bounded set, fit for a metric's label."""

    INVALID = "invalid"
    INCOMPLETE = "incomplete"
    NO_ROOM = "no_room"
    PREPARING = "preparing"
    STARTING = "starting"


class Wait(NamedTuple):
    state: State
    text: str  # Follows the gang's name.


PLANNING = Wait(State.STARTING, "is being planned")


@dataclass(slots=True)
class Case:
    roll: GangMembers
    opened: float
    sharing: Sharing
    wait: Wait = PLANNING
    asked_at: float | None = None  # When its members were sent to have their offers renewed.
    outdated: dict[str, Attempt | None] = field(default_factory=dict)  # They were not renewed.
    partial_since: float | None = None
    failed_on: object = None  # What the last plan that failed was made from.


def sentence(gang: str, wait: Wait) -> str:
    return f"gang {gang} {wait.text}"
