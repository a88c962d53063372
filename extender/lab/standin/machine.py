"""What outlasts a kubelet process: its folder, the containers, and the observer's notes."""

import math
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from extender.lab.api import Json
from extender.lab.standin.workloads import Workload


@dataclass
class Call:
    """One RPC between the kubelet and a plugin, in either direction."""

    method: str
    pod: str = ""
    container: str = ""
    ids: tuple[str, ...] = ()
    """Those on offer in GetPreferredAllocation, and otherwise those passed."""
    must_include: tuple[str, ...] = ()
    size: int = 0
    error: str = ""


class Ending(NamedTuple):
    """How a pod ends if it is left alone."""

    seconds: float  # From the start of its containers.
    phase: str = "Succeeded"


@dataclass
class Behaviour:
    """May be changed at any time. A wait of `math.inf` lasts until the value is lowered."""

    stop_seconds: float = 0.0
    """How long containers ignore TERM. The grace period still ends them."""
    init_seconds: float = 0.0
    """How long each plain init container runs."""
    retry_seconds: float = 0.2
    """The pause after a failed PreStartContainer. A real kubelet takes 1 to 15."""
    status_seconds: float = 0.0
    """How far the statuses in the API lag behind the node."""
    ignore_preferences: bool = False
    """Asks for a preference, and then picks without it."""
    reject: dict[str, str] = field(default_factory=dict)
    """Pod name to a reason, such as OutOfcpu, for rejecting it after its Allocate calls."""
    before_call: Callable[[Call], object] = lambda call: None
    """Runs just before each call to a plugin, and delays that call for as long as it takes."""
    ending: Callable[[Json], Ending] = lambda pod: Ending(math.inf)
    """When each pod ends by itself. By default none does."""


@dataclass
class Machine:
    name: str
    folder: Path
    minor_version: int
    log_file: Path
    behaviour: Behaviour = field(default_factory=Behaviour)
    calls: list[Call] = field(default_factory=list)
    workloads: dict[str, Workload] = field(default_factory=dict)
    """Every pod ever admitted or rejected, by UID, oldest first."""
    lists_during_allocate: int = 0

    def __post_init__(self) -> None:
        self.chance = random.Random(self.name)
        self.plugin_folder = self.folder / "device-plugins"
        self.resources_folder = self.folder / "pod-resources"

    def arbitrary_order(self, ids: Iterable[str]) -> list[str]:
        """As Go iterates a small map: in order, but from a random start.

        Real kubelets pick such runs. A full shuffle would make them look worse than they are.
        """
        ids = list(ids)
        start = self.chance.randrange(len(ids)) if ids else 0
        return ids[start:] + ids[:start]

    def log(self, message: str) -> None:
        with self.log_file.open("a") as log:
            print(time.strftime("%H:%M:%S"), message, file=log)
