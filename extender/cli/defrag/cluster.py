"""Reads the cluster for `fabricfit defrag`: with its budgets, volumes and namespaces."""

from http import HTTPStatus

from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.kube.sinks import BUDGETS, NAMESPACES, VOLUMES, BudgetSink, NamespaceSink, VolumeSink
from extender.kube.snapshot import Scope, Snapshot, read_cluster
from extender.kube.watch import Sink
from extender.runtime.errors import UserError


async def read_for_planning(api: Api, scope: Scope, now: float) -> Snapshot:
    snapshot = await read_cluster(api, now, scope)
    ledger, volumes = snapshot.ledger, VolumeSink()
    for node in ledger.nodes.values():
        if isinstance(node.moves, str):
            raise UserError(f"node {node.name}: {node.moves}")
    await _list(api, BUDGETS, BudgetSink(ledger))
    if ledger.selected_labels:
        await _list(api, NAMESPACES, NamespaceSink(ledger), optional=True)
    has_volumes = any(p.volume_claims and (p.movable or p.waits) for p in ledger.pods.values())
    if has_volumes and await _list(api, VOLUMES, volumes, optional=True):
        ledger.trust_volumes(volumes.by_claim)
    return snapshot


async def _list(api: Api, path: str, sink: Sink, *, optional: bool = False) -> bool:
    """False if an optional list is forbidden. The planner then leaves alone whoever needs it."""
    try:
        async for obj in api.items(path):
            sink.put(obj)
    except ApiError as error:
        if not (optional and error.status == HTTPStatus.FORBIDDEN):
            raise
        return False
    return True
