"""The users, and the controllers that replace their pods."""

import asyncio
import itertools
from random import Random

from extender.lab.manifests import container, pod
from extender.records.base import write_time
from tests.core.policies.world import HOST, REQUIRED
from tests.plugin.virtual import clock
from tests.simulation import rules
from tests.simulation.apiserver import is_finished, is_terminating, merged, name_of, node_of, uid_of
from tests.simulation.processes import later
from tests.simulation.rules import containers_of, priority_of

_SIZES = (1, 1, 1, 1, 2, 2, 2, 2, 3, 4, 4, 6, 8)
_TERM = {"matchExpressions": [{"key": "board", "operator": "Exists"}]}
_PREFERENCE = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": _TERM}]
    }
}


class Users:
    def __init__(self, world):
        self._world, self._api, self._chance = world, world.api, Random(world.chance.random())
        self._numbers = itertools.count()
        self._templates = {}
        """By UID, for the pods that a controller will make again under the same name."""
        sizes = {len(devices) for each in world.machines.values() for devices in each.sets}
        self._sizes = [size for size in _SIZES if size in sizes] * 4 + [5]  # 5 fits nowhere.
        self._backlog = self._chance.choice([2, 5, 12])
        self._api.followers[self._replace] = None

    async def churn(self):
        chance, pause = self._chance, self._chance.choice([0.15, 0.4])
        try:
            while True:
                await asyncio.sleep(chance.expovariate(1 / pause))
                self._act()
        finally:
            self._templates.clear()

    def _act(self):
        """Keeps the fleet close to full, with a backlog, which is where the races are."""
        chance, pods = self._chance, self._api.pods.values()
        waiting = [obj for obj in pods if not node_of(obj)]
        backlog = sum(rules.claim_of(obj) != rules.MISSING_CLAIM for obj in waiting)
        bound = [obj for obj in pods if node_of(obj) and not is_terminating(obj)]
        if backlog < self._backlog and chance.random() < 0.7:
            if "hostile" in self._world.features and chance.random() < 0.02:
                self.burst(12, stuck=0.5)
            else:
                self._submit()
        elif waiting and chance.random() < 0.15:
            self.end(chance.choice(waiting))
        elif bound and chance.random() < 0.6:
            self.end(chance.choice(bound))

    def end(self, obj):
        """Have a pod finish, or delete it."""
        uid, chance = uid_of(obj), self._chance
        machine = self._world.machines.get(node_of(obj))
        if chance.random() < 0.7:
            self._templates.pop(uid, None)
        if machine and uid in machine.running and chance.random() < 0.4:
            machine.exit(uid)
            return
        force = "force" in self._world.features and chance.random() < 0.4
        self._api.delete_pod(name_of(obj), uid, force=force)
        self._world.journal.step("force delete" if force else "delete", "user", uid)

    def burst(self, count, *, stuck):
        """Enough large pods at once to be planned ahead. A share of them lack their volume."""
        for number in range(count):
            is_stuck = number and self._chance.random() < stuck
            options = {"priority": 0, **(_claim(rules.MISSING_CLAIM) if is_stuck else {})}
            self._create(_template(f"p{next(self._numbers)}", 4, options), owned=False)

    def _submit(self):
        chance, features = self._chance, self._world.features
        name, size, options = f"p{next(self._numbers)}", chance.choice(self._sizes), {"priority": 0}
        if "priorities" in features:
            options["priority"] = chance.choice([0, 0, 0, 10, 100])
        options["labels"] = self._labels()
        if "gangs" in features and chance.random() < 0.12:
            self._submit_gang(name, options)
        else:
            self._submit_pod(name, size, options)

    def _submit_pod(self, name, size, options):
        chance, features = self._chance, self._world.features
        if "budgets" in features and chance.random() < 0.3:
            options["labels"] |= rules.GUARDED
        if "defrag" in features:
            options["annotations"] = {"fabricfit.io/movable": "true"}
        if "hostile" in features and chance.random() < 0.15:
            options |= _claim(chance.choice([rules.MISSING_CLAIM, rules.SLOW_CLAIM]))
        if "bypass" in features and chance.random() < 0.12:
            options = {"priority": options["priority"]}
            options["node"] = chance.choice(list(self._world.machines))
        elif chance.random() < 0.15:
            options["affinity"] = _PREFERENCE
        elif "hostile" in features and chance.random() < 0.4:
            options["nodeSelector"] = {"pool": chance.choice("aab")}
        elif chance.random() < 0.15:
            options["nodeSelector"] = {"board": chance.choice(self._world.boards)}
        if size > 1 and chance.random() < 0.2:
            first = chance.randrange(1, size)
            options["containers"] = [container("main", first), container("second", size - first)]
        if chance.random() < 0.1:
            options["init"] = [container("init", chance.randint(1, size))]
        self._create(_template(name, size, options), owned=chance.random() < 0.3)

    def _labels(self):
        """They say what a pod asks for besides GPUs. No node has 300 processors."""
        chance, features, labels = self._chance, self._world.features, {}
        if "hostile" in features and chance.random() < 0.3:
            labels["cpu"] = str(chance.choice([60, 60, 150, 300]))
        if "hostile" in features and chance.random() < 0.15:
            labels["apart"] = chance.choice("xy")
        if "webhooks" in features and chance.random() < 0.15:
            labels[rules.HOOKED] = "yes"
        return labels

    def _submit_gang(self, name, options):
        count, size = self._chance.choice([2, 2, 3]), self._chance.choice([1, 2, 2, 4])
        options["annotations"] = {rules.GANG: name, rules.GANG_SIZE: str(count)}
        sizes = [size] * count
        if "hostile" in self._world.features:
            spans = [{}, {}, {rules.GANG_DOMAIN: "preferred"}, {rules.GANG_SEGMENT: "2"}]
            options["annotations"] |= self._chance.choice(spans)
            sizes = self._chance.choice([sizes, sizes, [8] * count, [4, 2, 1][:count]])
        for member, size in enumerate(sizes):
            labels = options["labels"] | {"apps.kubernetes.io/pod-index": str(member)}
            template = _template(f"{name}-{member}", size, options | {"labels": labels})
            self._create(template, owned=True)

    def _create(self, template, *, owned):
        name = name_of(template)
        uid = f"{name}.{next(self._numbers)}"
        metadata = {"uid": uid, "creationTimestamp": write_time(clock())}
        if owned:
            self._templates[uid] = template
            owner = {"kind": "StatefulSet", "uid": name.partition("-")[0], "controller": True}
            metadata["ownerReferences"] = [owner]
        obj = merged(template, {"metadata": metadata, "status": {"phase": "Pending"}})
        self._api.store("pods", name, obj)
        text = f"{uid} {containers_of(obj)} priority {priority_of(obj)} {node_of(obj) or ''}"
        self._world.journal.step("create", "user", text)

    def _replace(self, change):
        if change.kind == "pods" and (change.new is None or is_finished(change.new)):
            later(self._chance.expovariate(4), self._make_again, change.new or change.old)

    def _make_again(self, obj):
        if template := self._templates.pop(uid_of(obj), None):
            self._api.store("pods", name_of(obj), None)
            self._create(template, owned=not node_of(template))


def _template(name, size, options):
    labels = options.get("labels", {}) | {"gpus": str(size)}
    obj = pod(name, size, **options | {"labels": labels})
    for each in [*obj["spec"].get("initContainers", ()), *obj["spec"]["containers"]]:
        each["resources"]["requests"] = each["resources"]["limits"]
    if "cpu" in labels:
        resources = obj["spec"]["containers"][0]["resources"]
        resources["requests"] = resources["requests"] | {"cpu": labels["cpu"]}
    if "apart" in labels:
        term = {"labelSelector": {"matchLabels": {"apart": labels["apart"]}}, "topologyKey": HOST}
        obj["spec"]["affinity"] = {"podAntiAffinity": {REQUIRED: [term]}}
    return obj


def _claim(name):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}
