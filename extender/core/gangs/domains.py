"""Divides the nodes into the groups inside which their GPUs can reach each other."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from extender.core.ledger import Ledger
from extender.core.node import Node

Island = Callable[[str], str | None]
"""What a fabric's controller says that a node is connected to, if it knows the node."""


class Domain(NamedTuple):
    """Nodes that have no fabric between them form one with no name."""

    label: str = ""
    island: str = ""  # The label lags, so the controller has a say.

    @property
    def name(self) -> str:
        return self.label or self.island


class Domains:
    def __init__(self, nodes: Iterable[Node], resource: str, island: Island) -> None:
        layouts = {
            n.name: (n, n.layout) for n in nodes if n.layout and n.layout.resource == resource
        }
        self.of = {
            name: Domain(node.domain or "", island(name) or "")
            for name, (node, _) in layouts.items()
        }
        # A node like those in racks but with no label has lost its fabric, so it stands alone.
        rack_boards = {layouts[name][1].board for name, each in self.of.items() if each.name}
        self.nodes: dict[Domain, set[str]] = {}
        for name, (_, layout) in layouts.items():
            if not self.of[name].name and layout.board in rack_boards:
                self.of[name] = Domain(island=f"node {name}")
            self.nodes.setdefault(self.of[name], set()).add(name)
        self.are_named = bool(rack_boards)


def domains_of(ledger: Ledger, resource: str, island: Island) -> Domains:
    """Whoever changes what `island` says must have the ledger's `node_labels` forget."""
    nodes = ledger.nodes.values()
    return ledger.node_labels.memo(("domains", resource), lambda: Domains(nodes, resource, island))
