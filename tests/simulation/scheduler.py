"""kube-scheduler: serial cycles, concurrent binds, a filter by count, and preemption.

It is less helpful than the real one in two ways, so that a missed wake-up shows. A parked pod is
never retried on a timer, and an update of a bound pod wakes nobody, as up to Kubernetes 1.31.
With the feature "newer" it nominates a node before a slow bind, as from 1.35, and offers the
preempt verb the nodes that only the extender refused, with no victims, as from 1.38.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from random import Random

from extender.kube.errors import ApiError
from extender.lab.topologies import RESOURCE
from tests.simulation.apiserver import is_finished, is_terminating, name_of, node_of, uid_of
from tests.simulation.rules import (
    MISSING_CLAIM,
    SLOW_CLAIM,
    claim_of,
    may_run_on,
    priority_of,
    selects_node,
    size_of,
)


class VerbFailed(Exception):
    """An error from the extender, or no answer."""


class Scheduler:
    def __init__(self, world, process, link, call):
        """`call(verb, message)` asks the extender."""
        self._world, self._api, self._process, self._link = world, world.api, process, link
        self._call, self._chance = call, Random(world.chance.random())
        self._nodes, self._pods = {}, {}
        self._assumed, self._nominated = {}, {}  # UID to node.
        self._active, self._work = {}, asyncio.Event()
        self._parked = {}  # UID to whether the extender was among those that refused it.
        self._tries = Counter()
        self._in_cycle, self._stirred = None, False

    async def run(self):
        synced = False
        async for batch in self._link.follow(("nodes", "pods")):
            for kind, old, new in batch:
                (self._see_node if kind == "nodes" else self._see_pod)(old, new)
            if not synced:
                synced = self._process.spawn(self._cycle_for_ever())

    # The queue.

    def _see_node(self, old, new):
        if new is None:
            del self._nodes[name_of(old)]
            return
        self._nodes[name_of(new)] = new
        self._wake_all(extenders_only=old is not None and old["status"] == new["status"])

    def _see_pod(self, old, new):
        uid = uid_of(new or old)
        if new is None or is_finished(new):
            known = self._pods.pop(uid, None)
            counted = self._assumed.pop(uid, None) or (known and node_of(known))
            self._nominate(uid, None)
            if counted:
                self._wake_all()
            return
        self._pods[uid] = new
        nominated = new["status"].get("nominatedNodeName")
        if node_of(new):
            if self._assumed.pop(uid, node_of(new)) != node_of(new):
                self._wake_all()
            self._nominate(uid, None, landed_on=node_of(new))
        elif uid in self._assumed:
            pass  # kube-scheduler's queue hears nothing of a pod that it is binding.
        elif old is None or nominated != old["status"].get("nominatedNodeName"):
            self._nominate(uid, nominated)
        if old is None:
            self._activate(uid)
        elif old["metadata"]["annotations"] != new["metadata"]["annotations"]:
            self._stirred |= uid == self._in_cycle
            if self._parked.pop(uid, None) is not None:
                self._back_off(uid)

    def _nominate(self, uid, node, landed_on=None):
        if self._nominated.pop(uid, None) not in (None, node, landed_on):
            self._wake_all()
        if node:
            self._nominated[uid] = node

    def _wake_all(self, *, extenders_only=False):
        self._stirred = True
        for uid, by_extender in list(self._parked.items()):
            if by_extender or not extenders_only:
                del self._parked[uid]
                self._back_off(uid)

    def _back_off(self, uid):
        longest = min(2 ** min(self._tries[uid] - 1, 4), 10)
        delay = self._chance.choice([0, self._chance.uniform(0, longest)])
        asyncio.get_running_loop().call_later(delay, self._activate, uid)

    def _activate(self, uid):
        self._active[uid] = None
        self._work.set()

    def _waits(self, uid):
        return uid in self._pods and not node_of(self._pods[uid]) and uid not in self._assumed

    # A cycle.

    async def _cycle_for_ever(self):
        while True:
            self._active = dict.fromkeys(filter(self._waits, self._active))
            if not self._active:
                self._work.clear()
                await self._work.wait()
                continue
            uid = max(self._active, key=lambda uid: priority_of(self._pods[uid]))
            del self._active[uid]
            self._tries[uid] += 1
            self._in_cycle, self._stirred = uid, False
            pod = self._pods[uid]
            try:
                await self._cycle(pod)
            except VerbFailed as error:
                await self._retry(pod, error)

    async def _cycle(self, pod):
        uid, passed = uid_of(pod), []
        if claim_of(pod) == MISSING_CLAIM:  # This fails before any filter, and keeps a nomination.
            self._parked[uid] = False
            complaint = "0/1 nodes are available: persistentvolumeclaim not found"
            await self._complain(pod, "Unschedulable", complaint)
            return
        if nominated := self._nominated.get(uid):
            with suppress(VerbFailed):
                passed, _ = await self._filter(pod, [nominated])
        if not passed:
            passed, refusals = await self._filter(pod, self._nodes)
        if not passed:
            await self._park(pod, refusals)
            return
        node = passed[0] if len(passed) == 1 else await self._score(pod, passed)
        if self._waits(uid):
            self._assumed[uid] = node
            self._nominate(uid, None, landed_on=node)
            self._process.spawn(self._bind(pod, node))

    async def _filter(self, pod, names):
        fitting = [name for name in names if self._fits(pod, name, self._residents(name))]
        if not fitting:
            return [], {}
        reply = await self._call("filter", {"Pod": pod, "NodeNames": fitting})
        return reply["NodeNames"], reply["FailedNodes"] | reply["FailedAndUnresolvableNodes"]

    def _residents(self, node):
        assumed = self._assumed
        return [p for uid, p in self._pods.items() if (node_of(p) or assumed.get(uid)) == node]

    def _fits(self, pod, node, residents):
        return not self._objections(pod, node, residents)

    def _objections(self, pod, node, residents):
        nominees = [
            self._pods[uid]
            for uid, name in self._nominated.items()
            if name == node and uid != uid_of(pod)
            if priority_of(self._pods[uid]) >= priority_of(pod)
        ]
        neighbours = [*residents, *nominees]
        if not ((obj := self._nodes.get(node)) and selects_node(pod, obj)):
            return {"node(s) didn't match Pod's node affinity/selector"}
        is_short = sum(map(size_of, [pod, *neighbours])) > int(
            obj["status"]["allocatable"][RESOURCE]
        )
        reasons = {f"Insufficient {RESOURCE}"} if is_short else set()
        return reasons if may_run_on(pod, obj, neighbours) else reasons | {"Insufficient cpu"}

    async def _score(self, pod, names):
        """The pod's own preference, drawn at random, can outweigh the extender's scores."""
        scores = dict.fromkeys(names, 0)
        with suppress(VerbFailed):
            reply = await self._call("prioritize", {"Pod": pod, "NodeNames": names})
            scores |= {each["Host"]: each["Score"] for each in reply}
        return max(sorted(names), key=lambda name: scores[name] + self._chance.uniform(0, 20))

    async def _bind(self, pod, node):
        uid = uid_of(pod)
        message = {"PodNamespace": "default", "PodName": name_of(pod), "PodUID": uid, "Node": node}
        if claim_of(pod) == SLOW_CLAIM:
            if "newer" in self._world.features:
                await self._write_status(pod, {"nominatedNodeName": node}, f"nominates {node}")
            await asyncio.sleep(self._chance.uniform(0, self._chance.choice([2, 50])))
        await asyncio.sleep(self._link.lag())
        try:
            await self._call("bind", message)
        except VerbFailed as error:
            self._assumed.pop(uid, None)
            self._wake_all()
            await self._retry(pod, error)

    async def _retry(self, pod, error):
        uid = uid_of(pod)
        self._nominate(uid, None)
        asyncio.get_running_loop().call_later(min(self._tries[uid], 10), self._activate, uid)
        await self._complain(pod, "SchedulerError", str(error))

    async def _park(self, pod, refusals):
        uid, others = uid_of(pod), [name for name in self._nodes if name not in refusals]
        own = (self._objections(pod, name, self._residents(name)) for name in others)
        reasons = set(refusals.values()).union(*own)
        with suppress(VerbFailed, ApiError):
            await self._preempt(pod, refusals)
        if self._stirred:
            asyncio.get_running_loop().call_later(min(self._tries[uid], 10), self._activate, uid)
        else:
            self._parked[uid] = bool(refusals)
        await self._complain(pod, "Unschedulable", ", ".join(sorted(reasons)))

    async def _complain(self, pod, reason, text):
        uid = uid_of(pod)
        if not self._waits(uid):
            return
        condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": text}
        status = {"conditions": [condition], "nominatedNodeName": self._nominated.get(uid)}
        if all(self._pods[uid]["status"].get(key) == value for key, value in status.items()):
            return
        if self._chance.random() >= self._world.weather.statuses:
            await self._write_status(pod, status, f"{status['nominatedNodeName'] or ''} {text}")

    async def _write_status(self, pod, status, note):
        name, patch = name_of(pod), {"metadata": {"uid": uid_of(pod)}, "status": status}

        def write():
            self._api.admit("status", name)
            self._api.patch("pods", name, patch)

        with suppress(ApiError):
            await self._link.send(f"STATUS {name} {note}", write)

    # Preemption.

    async def _preempt(self, pod, refusals):
        uid, rank = uid_of(pod), priority_of(pod)
        dying = self._residents(self._nominated[uid]) if uid in self._nominated else ()
        if any(is_terminating(each) and priority_of(each) < rank for each in dying):
            return
        by_node = {name: self._victims(pod, name) for name in self._nodes if name not in refusals}
        candidates = {
            name: {"Pods": [{"UID": uid_of(each)} for each in victims]}
            for name, victims in by_node.items()
            if victims
        }
        if "newer" in self._world.features:
            candidates |= {name: {"Pods": None} for name in refusals}
        if not candidates:
            self._nominate(uid, None)
            return
        reply = await self._call("preempt", {"Pod": pod, "NodeNameToMetaVictims": candidates})
        for node, chosen in reply["NodeNameToMetaVictims"].items():
            victims = [self._pods.get(each["UID"]) for each in chosen["Pods"]]
            if all(victims) and self._waits(uid):
                for victim in victims:
                    await self._delete(victim)
                if self._waits(uid):
                    self._nominate(uid, node)
                return

    def _victims(self, pod, node):
        """Remove all of lower priority, then put back as many as fit."""
        residents = sorted(self._residents(node), key=priority_of, reverse=True)
        staying = [each for each in residents if priority_of(each) >= priority_of(pod)]
        if not self._fits(pod, node, staying):
            return []
        victims = []
        for each in residents[len(staying) :]:
            (staying if self._fits(pod, node, [*staying, each]) else victims).append(each)
        return victims

    async def _delete(self, pod):
        name, uid = name_of(pod), uid_of(pod)
        self._world.journal.tally["victim"] += 1

        def delete():
            if uid_of(self._api.get("pods", name)) == uid:
                self._api.admit("preemption", name)
            self._api.delete_pod(name, uid)

        await self._link.send(f"DELETE {name}", delete)
