"""The verbs, from request body to reply, with no HTTP."""

from extender.core.gangs.leaders import best_for_workers
from extender.core.placement.placer import TOP_GRADE
from extender.records.base import Json
from extender.scheduler.manager import Manager
from extender.scheduler.verbs import wire
from extender.scheduler.verbs.filter import FilterResult, filter_nodes, grade_nodes
from extender.scheduler.verbs.preempt import revise_victims


class Verbs:
    """Each may raise BadRequest, TryAgain or ApiError."""

    def __init__(self, service: Manager) -> None:
        self._service = service
        self._extender = service.extender
        self._plan_ahead, self._pending = service.plan_ahead, service.pending
        self._read_pod = service.extender.pods.read

    async def filter(self, body: bytes) -> Json:
        request = wire.read_nodes_request(body, self._read_pod)
        if request.pod is None:
            return wire.filter_reply(request, FilterResult(request.names, {}))
        await self._plan_ahead.hand_over(request.pod)
        await self._service.admit()
        offered = set(request.names)
        self._plan_ahead.learn(request.pod, offered)
        verdict = filter_nodes(self._extender, self._pending.perform, request.pod, offered)
        if self._plan_ahead.give_way(verdict):
            verdict = filter_nodes(self._extender, self._pending.perform, request.pod, offered)
        return wire.filter_reply(request, verdict)

    async def prioritize(self, body: bytes) -> list[Json]:
        request = wire.read_nodes_request(body, self._read_pod)
        if request.pod is None or request.pod.demand.problem:
            return wire.prioritize_reply(request, {})
        await self._service.admit()
        grades = grade_nodes(self._extender, request.pod, set(request.names))
        return wire.prioritize_reply(request, grades)

    async def prioritize_leader(self, body: bytes) -> list[Json]:
        """The scheduler asks this for every pod, and goes on without an answer."""
        request = wire.read_nodes_request(body, self._read_pod, gpus=False)
        if request.pod is None:
            return []
        best = best_for_workers(self._extender.ledger, request.pod, set(request.names))
        return wire.prioritize_reply(request, dict.fromkeys(best, TOP_GRADE)) if best else []

    async def bind(self, body: bytes) -> Json:
        request = wire.read_bind_request(body)
        await self._service.admit()
        await self._service.binder.bind(request)
        return {"Error": ""}

    async def preempt(self, body: bytes) -> Json:
        pod, candidates = await wire.read_preempt_request(body, self._read_pod)
        if pod is None:
            return wire.preempt_reply(candidates)
        await self._service.admit()
        revised = await revise_victims(self._extender, self._pending, pod, candidates)
        return wire.preempt_reply(revised)
