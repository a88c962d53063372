"""Divides the nodes into the groups inside which a gang may be placed."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from extender.core.fleet import Host
from extender.core.node import Node
from extender.core.node_info import NodeInfo

Island = Callable[[str], str | None]
"""What a fabric's controller says that a node is connected to, if it knows the node."""


class Domain:
    """The open nodes of one group. Nodes that have no fabric between them form a nameless one."""

    def __init__(self, name: str | None, node_infos: Iterable[NodeInfo]) -> None:
        self.name = name
        self.node_infos = list(node_infos)
        self.hosts: list[Host] = [
            each.host for each in self.node_infos if not (each.closed or each.node.cordoned)
        ]
        self.order = len(self.node_infos), name or ""
        self._room: dict[int, int] = {}

    def room(self, size: int) -> int:
        """How many pods of this size fit."""
        if size not in self._room:
            alike: dict[Hashable, int] = {}
            total = 0
            for host in self.hosts:
                shape = host.board, host.busy
                if shape not in alike:
                    alike[shape] = host.board.capacities(host.busy).get(size, 0)
                total += alike[shape]
            self._room[size] = total
        return self._room[size]


def link_of(node: Node, island: Island) -> tuple[str | None, str | None]:
    """Equal for nodes that can reach each other. The label lags, so the controller has a say."""
    return node.domain, island(node.name)


class Domains:
    """A snapshot, for one resource."""

    def __init__(self, node_infos: Iterable[NodeInfo], resource: str, island: Island) -> None:
        links = {
            each: link_of(each.node, island)
            for each in node_infos
            if each.layout.resource == resource
        }
        # A node like those in racks but with no label has lost its fabric, so it stands alone.
        rack_boards = {info.layout.board for info, link in links.items() if any(link)}
        groups: dict[tuple[str | None, str | None], list[NodeInfo]] = {}
        for info, link in links.items():
            if not any(link) and info.layout.board in rack_boards:
                link = None, f"node {info.node.name}"
            groups.setdefault(link, []).append(info)
        self.all = [Domain(label or other, group) for (label, other), group in groups.items()]
        self.of = {each.node.name: domain for domain in self.all for each in domain.node_infos}

    def seen_by(
        self, views: Mapping[str, NodeInfo], anchor: str | None, within: Collection[str] | None
    ) -> list[Domain]:
        """The domains open to one gang, with `views` in place of those nodes' accounts.

        A gang that has a member on the `anchor` node stays in that node's domain.
        """
        domains = self.all if anchor is None else [self.of[anchor]] if anchor in self.of else []
        changed = {self.of.get(name) for name in views}
        return [
            domain
            if within is None and domain not in changed
            else Domain(
                domain.name,
                (
                    views.get(each.node.name, each)
                    for each in domain.node_infos
                    if within is None or each.node.name in within
                ),
            )
            for domain in domains
        ]
