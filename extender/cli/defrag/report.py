"""What `fabricfit defrag` prints: the moves, and each node that they touch, before and after."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType

from extender.cli.defrag.planning import Proposal
from extender.cli.drawing import NodeDrawing
from extender.cli.options import plain
from extender.core.ledger import Ledger
from extender.core.room.defrag import Freed, Move, Wish

_LISTED = 20


class Report:
    def __init__(
        self, ledger: Ledger, proposal: Proposal, outcomes: Mapping[str, str | None] | None
    ) -> None:
        """`outcomes` has, by wish, what stopped its moves. It is None if nothing was applied."""
        self._ledger, self._proposal, self._outcomes = ledger, proposal, outcomes
        self._plan = proposal.plan
        self._moving = [freed for freed in self._plan.freed if freed.moves]

    def as_json(self) -> dict[str, Any]:
        return {
            "applied": self._outcomes is not None,
            "moves": self._plan.moves,
            "supply": self._supply(),
            "sets": [
                {
                    **self._wish_json(freed.wish),
                    "node": freed.node,
                    "devices": self._ids(freed.node, freed.mask),
                    "moves": [self._move_json(freed, move) for move in freed.moves],
                    "error": (self._outcomes or {}).get(freed.wish.key),
                }
                for freed in self._plan.freed
            ],
            "unmet": [
                {**self._wish_json(wish), "reason": obstacle.value}
                for wish, obstacle in self._plan.unmet
            ],
            "left_alone": self._proposal.left_alone,
        }

    def parts(self) -> Iterator[RenderableType]:
        for line in self._supply():
            usable = line["free_sets"] or "none"
            text = f"Free GPUs: {line['free_gpus']}. Free sets of {line['size']}: {usable}."
            yield plain(f"{text} ({line['resource']})")
        for freed in self._moving:
            yield from self._moves(freed)
        yield from self._drawings()
        ready = [freed for freed in self._plan.freed if not freed.moves]
        yield from _listing(
            "No move needed",
            [f"{self._name(each.wish)}: {self._place(each.node, each.mask)}" for each in ready],
        )
        unmet = [f"{self._name(wish)}: {obstacle.value}" for wish, obstacle in self._plan.unmet]
        yield from _listing("No plan", unmet)
        left = [f"{pod}: {why}" for pod, why in self._proposal.left_alone.items()]
        yield from _listing("Left alone", left)
        yield plain("")
        yield plain(self._conclusion(), "bold")

    def _conclusion(self) -> str:
        if not (self._plan.freed or self._plan.unmet):
            return "No set is wanted that moves could free. Ask for one with --size."
        if not self._moving:
            return "Nothing to move."
        if self._outcomes is None:
            return f"Moves planned: {self._plan.moves}. Nothing was changed; --apply makes them."
        done = sum(error is None for error in self._outcomes.values())
        return f"Sets freed: {done} of {len(self._moving)}. Each is held until its pod lands."

    def _moves(self, freed: Freed) -> Iterator[RenderableType]:
        yield plain("")
        yield plain(
            f"Free {self._place(freed.node, freed.mask)} for {self._name(freed.wish)}", "bold"
        )
        for move in freed.moves:
            source, landing = (freed.node, move.running.mask), (move.node, move.mask)
            title = self._title(move.running.key)
            yield plain(f"  move {title} from {self._place(*source)} to {self._place(*landing)}")
        if error := (self._outcomes or {}).get(freed.wish.key):
            yield plain(f"  {error}", "red")

    def _drawings(self) -> Iterator[RenderableType]:
        moves = [move for freed in self._moving for move in freed.moves]
        moved = {move.running.key for move in moves}
        nodes = [freed.node for freed in self._moving] + [move.node for move in moves]
        for node in dict.fromkeys(nodes):
            info = self._ledger.node_infos[node]
            after = {uid: mask for uid, mask in info.owners.items() if uid not in moved}
            after |= {move.running.key: move.mask for move in moves if move.node == node}
            held = {hold.holder: hold.devices for hold in info.holds}
            for moment, owners in (("before", info.owners), ("after", after)):
                named = {self._title(uid): self._ids(node, mask) for uid, mask in owners.items()}
                yield plain("")
                yield plain(f"{node}, {moment}", "bold")
                yield NodeDrawing(info.layout, named, info.withheld_reasons, held, info.host.board)

    def _supply(self) -> list[dict[str, Any]]:
        wishes = [freed.wish for freed in self._plan.freed] + [w for w, _ in self._plan.unmet]
        lines = []
        for resource, size in sorted({(self._proposal.resource_of[w.key], w.size) for w in wishes}):
            hosts = self._ledger.fleets[resource].hosts.values()
            free = sum(host.board.width - host.busy.bit_count() for host in hosts)
            sets = sum(host.board.capacities(host.busy).get(size, 0) for host in hosts)
            lines.append({"resource": resource, "size": size, "free_gpus": free, "free_sets": sets})
        return lines

    def _wish_json(self, wish: Wish) -> dict[str, Any]:
        pod = self._ledger.pods.get(wish.key)
        return {"size": wish.size, "for": pod.namespaced_name if pod else None}

    def _move_json(self, freed: Freed, move: Move) -> dict[str, Any]:
        return {
            "pod": self._title(move.running.key),
            "from": {"node": freed.node, "devices": self._ids(freed.node, move.running.mask)},
            "to": {"node": move.node, "devices": self._ids(move.node, move.mask)},
        }

    def _name(self, wish: Wish) -> str:
        pod = self._ledger.pods.get(wish.key)
        return pod.namespaced_name if pod else f"any {wish.size}-GPU pod"

    def _title(self, uid: str) -> str:
        pod = self._ledger.pods.get(uid)
        return pod.namespaced_name if pod else f"pod {uid}"

    def _ids(self, node: str, mask: int) -> tuple[str, ...]:
        return self._ledger.node_infos[node].layout.ids(mask)

    def _place(self, node: str, mask: int) -> str:
        return f"{node} ({','.join(self._ids(node, mask))})"


def _listing(heading: str, lines: list[str]) -> Iterator[RenderableType]:
    if lines:
        yield plain("")
        yield plain(heading, "bold")
    yield from (plain(f"  {line}") for line in lines[:_LISTED])
    if len(lines) > _LISTED:
        yield plain(f"  and {len(lines) - _LISTED} more; --output json lists them all")
