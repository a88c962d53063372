"""Manifests to try, sized for the playground's board and racks."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

from extender.lab.playground.fleet import Fleet


@dataclass(frozen=True)
class Example:
    shows: str
    files: tuple[str, ...]  # To apply in this order.
    nodes: int = 1  # The fewest that it needs.
    shares_a_node: bool = False


_EXAMPLES = (
    Example("a Job that runs and finishes", ("job.yaml",)),
    Example("a gang that starts, and one that does not fit", ("gang.yaml",), nodes=2),
    Example("preemption", ("preemption-1.yaml", "preemption-2.yaml"), shares_a_node=True),
    Example("defragmentation", ("defrag-1.yaml", "defrag-2.yaml"), nodes=2, shares_a_node=True),
)


def write_examples(fleet: Fleet, folder: Path) -> list[Example]:
    """Returns those that this fleet is able to show."""
    room = fleet.topology.to_layout().board.capacities(0)
    whole = max(room)
    half = max((size for size, count in room.items() if count > 1), default=whole)
    quarter = max((size for size in room if size < half), default=half)
    names = list(fleet.rack_of)
    values = {
        "resource": fleet.topology.resource,
        "whole": whole,
        "half": half,
        "quarter": quarter,
        "quarters": room[quarter],
        "members": min(4, fleet.largest_domain * room[whole]),
        "too_many": fleet.largest_domain * room[whole] + 1,
        "first_nodes": ", ".join(names[:2]),
        "last_node": names[-1],
    }
    possible = [
        example
        for example in _EXAMPLES
        if fleet.nodes >= example.nodes and (half < whole or not example.shares_a_node)
    ]
    folder.mkdir()
    for name in (name for example in possible for name in example.files):
        template = Template((files(__package__) / "manifests" / name).read_text())
        (folder / name).write_text(template.substitute(values))
    return possible
