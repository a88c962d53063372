"""Stores holds and restrictions on their nodes, to outlast this process, and ends them."""

import asyncio
import logging
from functools import partial
from http import HTTPStatus

from extender.core.expiry import end_holds
from extender.core.holds import HoldOrRestriction, edited
from extender.kube.errors import ApiError
from extender.records.base import BadRecord
from extender.records.holds import read_holds_and_restrictions, write_holds_and_restrictions
from extender.runtime.workqueue import WorkQueue
from extender.scheduler.context import Context

log = logging.getLogger(__name__)


async def store_holds(extender: Context, node: str) -> None:
    """Await this before any step that must not happen unless the holds would survive a crash."""
    # One write per node at a time, or an older one could land last.
    async with extender.node_writes.setdefault(node, asyncio.Lock()):
        await _store_holds(extender, node)


async def _store_holds(extender: Context, node: str) -> None:
    edits = dict(extender.ledger.edits.get(node, {}))
    if not edits:
        return
    try:
        # `defrag --apply` writes holds too, so start from what the node has now.
        reply = await extender.api.edit_node(
            node,
            lambda obj: write_holds_and_restrictions(
                edited(read_holds_and_restrictions(obj["metadata"].get("annotations") or {}), edits)
            ),
        )
        extender.nodes.put_reply(reply)
    except BadRecord as error:  # It has closed the node, and it is not ours to overwrite.
        log.warning("holds on %s not stored: %s", node, error)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
    extender.ledger.discard_edits(node, edits)


class HoldStore:
    """Keyed by node, so that one which cannot be patched delays no other."""

    def __init__(self, extender: Context) -> None:
        self._extender, self._ledger = extender, extender.ledger
        self._revision = 0
        self._writes = WorkQueue("storing holds", partial(store_holds, extender), workers=32)
        self._expiries = WorkQueue("ending holds", self._expire)
        self.loops = [
            self._run,
            self._writes.run,
            extender.every(5.0, self._enqueue, on_change=0.01),
        ]

    async def _run(self) -> None:
        for node in sorted(self._ledger.held_or_restricted):
            self._expiries.add(node)
        await self._expiries.run()

    async def _enqueue(self) -> None:
        ledger, revision = self._ledger, self._revision
        self._revision = ledger.revision
        for node in (
            ledger.changed_since(revision) if ledger.held_or_restricted or ledger.edits else ()
        ):
            if node in ledger.held_or_restricted:
                self._expiries.add(node)
            if node in ledger.edits:
                self._writes.add(node)

    async def _expire(self, node: str) -> None:
        ledger, now = self._ledger, self._extender.clock()
        if (info := ledger.node_infos.get(node)) is None:
            return
        end_holds(ledger, node, now)
        entries: list[HoldOrRestriction] = [*info.holds, *info.restrictions]
        if deadlines := [entry.deadline for entry in entries if entry.deadline]:
            self._expiries.add_after(node, min(deadlines) - now)
