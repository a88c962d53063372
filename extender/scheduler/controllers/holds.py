"""Stores the ledger's holds and restrictions on their nodes, so that they outlast this process."""

import asyncio
import logging
from http import HTTPStatus

from extender.core.holds import edited
from extender.kube.errors import ApiError
from extender.records.base import BadRecord
from extender.records.holds import read_holds_and_restrictions, write_holds_and_restrictions
from extender.runtime.loops import for_each
from extender.scheduler.context import Context

log = logging.getLogger(__name__)


async def store_holds(extender: Context, node: str) -> None:
    """Await this before any step that must not happen unless the marks would survive a crash."""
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
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        extender.every(1.0, self._store, on_change=0.02)

    async def _store(self) -> None:
        await for_each(self._extender.ledger.edits, lambda node: store_holds(self._extender, node))
