"""Reads the cluster for `fabricfit defrag`: with its budgets, volumes and namespaces."""

from extender.kube.api import Api
from extender.kube.sinks import BUDGETS, BudgetSink
from extender.kube.snapshot import Scope, Snapshot, list_into, read_cluster
from extender.runtime.errors import UserError


async def read_for_planning(api: Api, scope: Scope, now: float) -> Snapshot:
    snapshot = await read_cluster(api, now, scope)
    ledger = snapshot.ledger
    for node in ledger.nodes.values():
        if isinstance(node.moves, str):
            raise UserError(f"node {node.name}: {node.moves}")
    await list_into(api, BUDGETS, BudgetSink(ledger))
    await snapshot.read_for_moves(api)
    return snapshot
