"""The parts of a scenario, and the reading of its result from the kubelets."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from extender.lab.api import Json
from extender.lab.cluster import name_of
from extender.lab.session import Lab
from extender.lab.topologies import is_valid_set


@dataclass(frozen=True)
class Placed:
    pod: str
    node: str
    devices: list[str]
    valid: bool


@dataclass(frozen=True)
class Outcome:
    topologies: Mapping[str, Json]
    placed: list[Placed]
    waiting: dict[str, str]
    """Each pod that has no node, and the scheduler's reason."""

    @property
    def invalid(self) -> int:
        return sum(not placed.valid for placed in self.placed)


@dataclass(frozen=True)
class Act:
    """Played on an empty cluster."""

    title: str
    play: Callable[[Lab, Json], Iterator[str | Outcome]]
    """Takes the lab and further settings for the extender. Yields what to tell and to draw."""
    uses_fabricfit: bool = True


def submit_in_turn(lab: Lab, pods: Iterable[Json]) -> None:
    """Creates each pod once the last is running or has been turned away."""

    def settled(pod: Json) -> bool:
        reasons = [condition.get("reason") for condition in pod["status"].get("conditions", [])]
        return pod["status"]["phase"] == "Running" or "Unschedulable" in reasons

    for pod in pods:
        lab.create_pods([pod])
        lab.wait_pod(name_of(pod), settled, "run or be turned away")


def observe(lab: Lab, topologies: Mapping[str, Json]) -> Outcome:
    """Judges the devices that the kubelets gave out, and not what any annotation promised."""
    placed, waiting = [], {}
    for pod in lab.pods():
        name = name_of(pod)
        if node := pod["spec"].get("nodeName"):
            devices = lab.devices(name)
            placed.append(Placed(name, node, devices, is_valid_set(topologies[node], devices)))
        else:
            waiting[name] = first_sentence(lab.scheduling_message(name))
    return Outcome(topologies, placed, waiting)


def first_sentence(scheduling_message: str) -> str:
    """The scheduler goes on to say why preemption did not help."""
    return scheduling_message.partition(". ")[0]
