"""The devices that a pod is given, from reservation to release.

    reserved ──bind sent──▶ binding ──seen bound──▶ bound ──finished or gone──▶ (free)
       │  ▲                   │ │
       │  └─────refused───────┘ └─fenced, and still unbound─▶ (free)
       └─expired─▶ (free)

Only a reservation ends on a timer. A Binding whose reply was lost can still land, so an allocation
that is binding ends on evidence alone.
"""

from dataclasses import dataclass
from enum import Enum

from extender.core.pod import Pod


class Stage(Enum):
    RESERVED = "reserved"
    BINDING = "binding"
    BOUND = "bound"


@dataclass(slots=True)
class Allocation:
    pod: Pod
    node: str
    devices: tuple[str, ...] | None  # None for a pod that was bound without an assignment.
    stage: Stage
    since: float
