"""How many devices a pod needs: one set, which its containers divide."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from extender.core.units import parse_count


class Role(Enum):
    INIT = "init"  # Runs to its end first; later containers reuse its devices.
    SIDECAR = "sidecar"
    APP = "app"


class Need(NamedTuple):
    container: str
    role: Role
    size: int


@dataclass(frozen=True, slots=True)
class Demand:
    resource: str
    size: int
    needs: tuple[Need, ...]
    """The containers that ask for devices, in the order in which the kubelet serves them."""
    problem: str | None = None
    """Why no set can serve this pod, with the remedy."""


def read_demand(spec: Mapping[str, Any], resources: Collection[str]) -> Demand | None:
    """A pod's effective demand, or None if it wants none of these resources."""
    needs: dict[str, list[Need]] = {}
    for container, role in _containers(spec):
        stated = container.get("resources")
        if not stated:
            continue
        name = container.get("name", "")
        amounts = {**(stated.get("requests") or {}), **(stated.get("limits") or {})}
        for resource in resources:
            if resource not in amounts:
                continue
            try:
                size = parse_count(amounts[resource])
            except ValueError as error:
                problem = f"container {name!s:.63}: {resource}: {error}; ask for a number such as 2"
                return Demand(resource, 0, (), problem)
            if size:
                needs.setdefault(resource, []).append(Need(name, role, size))
    if not needs:
        return None
    resource, first = next(iter(needs.items()))
    running, peak = _phases(first)
    size = max(running, peak)
    return Demand(resource, size, tuple(first), _shape_problem(list(needs), running, peak))


def _containers(spec: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], Role]]:
    for container in spec.get("initContainers") or ():
        yield container, Role.SIDECAR if container.get("restartPolicy") == "Always" else Role.INIT
    for container in spec.get("containers") or ():
        yield container, Role.APP


def _phases(needs: list[Need]) -> tuple[int, int]:
    """Devices in use once the pod runs, and at the peak of its init phase."""
    running = peak = 0
    for need in needs:
        if need.role is Role.INIT:
            peak = max(peak, running + need.size)
        else:
            running += need.size
    return running, peak


def _shape_problem(resources: list[str], running: int, peak: int) -> str | None:
    if len(resources) > 1:
        return f"the pod asks for {' and '.join(resources)}; ask for one kind of device per pod"
    if peak > running:
        return (
            f"the init phase needs {peak} GPUs but the running containers only {running}, and "
            f"the kubelet would leave them an arbitrary subset; ask for {peak} in both"
        )
    return None
