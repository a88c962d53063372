"""Judges from the same history what was held, who was evicted, and who should have been."""

from collections import Counter, defaultdict

from tests.chaos.auditor import Auditor, annotation, may_run_on, record, size_of

_RECENT = 20_000  # Writes. An eviction can land after the hold that it was sent for has ended.
_EVICTIONS = ("EvictionByEvictionAPI", "PreemptionByScheduler")


class RoomAuditor(Auditor):
    def __init__(self):
        super().__init__()
        self.pods = {}  # The latest version of each that has been, by UID.
        self._writes = 0
        self._preemptors = defaultdict(dict)  # By node and UID, when its hold was last seen.
        self._evicted = set()

    def see(self, kind, obj, deleted):
        self._writes += 1
        if kind == "pods":
            before = self.pods.get(obj["metadata"]["uid"], obj)
            self.pods[obj["metadata"]["uid"]] = obj
            # The scheduler also marks as its victim a pod that was being deleted anyway.
            if "deletionTimestamp" not in before["metadata"]:
                self.check_eviction(obj)
        elif kind == "minions":
            for node in filter(None, (self.nodes.get(obj["metadata"]["name"]), obj)):
                self.check_holds(node)
        super().see(kind, obj, deleted)

    def check_holds(self, node):
        name = node["metadata"]["name"]
        for hold in record(node, "hold").get("holds", ()):
            uid = hold["key"].removeprefix("staged:")
            if hold.get("why") == "preemption":
                self._preemptors[name][uid] = self._writes
            if uid in self.pods and not may_run_on(self.pods[uid], node):
                problem = f"{name} is held for {self.name(uid)}, which cannot run there"
                self.violations += [] if problem in self.violations else [problem]

    def check_eviction(self, pod):
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        reasons = {each.get("reason") for each in pod["status"].get("conditions", ())}
        if uid in self._evicted or reasons.isdisjoint(_EVICTIONS) or node not in self.nodes:
            return
        self._evicted.add(uid)
        self.counts["evictions"] += 1
        self.check_holds(self.nodes[node])
        recent = (it for it, at in self._preemptors[node].items() if at > self._writes - _RECENT)
        is_paid_for = any(
            priority(self.pods[it]) > priority(pod) for it in recent if it in self.pods
        )
        never_started = record(self.nodes[node], "status") and pod["status"]["phase"] == "Pending"
        if not (is_paid_for or never_started or annotation(pod, "gang", None)):
            self.violations.append(f"{self.name(uid)} was evicted in vain")

    def check_rest(self, marker):
        super().check_rest(marker)
        running = Counter(
            annotation(self.pods[uid], "gang", None)
            for uids in self.tenants.values()
            for uid in uids
        )
        for gang in {annotation(pod, "gang", None) for pod in self.waiting.values()} - {None}:
            if running[gang]:
                self.violations.append(f"gang {gang} runs in part, once {marker}")
        for pods in self.waiting_together():
            lower = {
                uid
                for uids in self.tenants.values()
                for uid in uids
                if priority(self.pods[uid]) < priority(pods[0])
                and "guarded" not in self.pods[uid]["metadata"].get("labels", ())
            }
            if self.has_room(pods, without=lower) and not self.has_room(pods):
                name, size = pods[0]["metadata"]["name"], size_of(pods[0])
                self.violations.append(f"{name} could preempt for {size} GPUs, once {marker}")

    def name(self, uid):
        return self.pods[uid]["metadata"]["name"]


def priority(pod):
    return pod["spec"].get("priority", 0)
