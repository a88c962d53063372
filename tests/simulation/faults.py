"""Breaks things, straight after some step and most often after a delicate one."""

from functools import partial
from random import Random

from tests.plugin.virtual import clock
from tests.simulation.apiserver import name_of, uid_of
from tests.simulation.boards import spell
from tests.simulation.network import Weather
from tests.simulation.processes import later
from tests.simulation.rules import pods_on

RATES = (0.0001, 0.0003, 0.0008)  # For each kind of fault that is switched on, after each step.
_STOPS_SCHEDULING = ("crashes", "freezes")
_DELICATE = {"binding sent": 12, "prefer": 4, "allocate": 4, "activate": 3, "force delete": 3}


class Saboteur:
    def __init__(self, world):
        self._world, self._chance = world, Random(world.chance.random())
        faults = {
            "requests": self._change_weather,
            "outages": self._cut_off,
            "watches": self._compact,
            "crashes": self._crash_pair,
            "freezes": self._freeze_leader,
            "node-crashes": self._crash_on_node,
            "restarts": self._restart,
            "fabric": self._upset_fabric,
            "withholding": self._withhold,
            "webhooks": self._break_webhook,
            "node-deletion": self._delete_node,
        }
        self._faults = [
            fault
            for name, fault in faults.items()
            if name in world.features
            for _ in range(1 if name in _STOPS_SCHEDULING else 3)
        ]
        self._rate, self._repairs = self._chance.choice(RATES), {}
        weather = world.weather
        if "bindings" in world.features:
            weather.bindings, weather.statuses = self._chance.choice([0.2, 0.5]), 0.9
        if "watches" in world.features:
            weather.watches = self._chance.choice([0.02, 0.1])
        world.journal.observers.append(self._after_step)

    def heal(self):
        """Withheld chips stay so: that is a state to serve in, not a fault to wait out."""
        self._faults.clear()
        self._world.weather = Weather()
        for repair in list(self._repairs):
            self._repair(repair)
        self._world.journal.step("healed", "saboteur")

    def _after_step(self, kind):
        if self._chance.random() < self._rate * len(self._faults) * _DELICATE.get(kind, 1):
            later(0, self._strike)
        elif kind == "binding delayed" and self._crash_pair in self._faults:
            later(0, self._orphan_binding)

    def _orphan_binding(self):
        """The worst moment for an extender to die, and too short for chance to find."""
        for pair in self._world.pairs:
            if pair.holds_lease and self._faults and self._chance.random() < 0.4:
                self._crash([pair.extender], pair.revive)

    def _strike(self):
        if self._faults:
            self._chance.choice(self._faults)()

    def _note(self, kind, party, text=""):
        self._world.journal.step(kind, party, text)

    def _for_a_while(self, repair, longest):
        repair = partial(repair)  # A key of its own.
        self._repairs[repair] = later(self._chance.uniform(0, longest), self._repair, repair)

    def _repair(self, repair):
        self._repairs.pop(repair).cancel()
        repair()

    def _machine(self):
        return self._chance.choice(list(self._world.machines.values()))

    def _pair(self):
        """The leader, more often than not."""
        pairs = self._world.pairs
        return self._chance.choice([*pairs, *[pair for pair in pairs if pair.holds_lease] * 4])

    def _members(self, pair):
        both = [pair.extender, pair.scheduler]
        return self._chance.choice([both, both[:1], both[:1], both[1:]])

    def _change_weather(self):
        self._world.weather.requests = self._chance.choice([0, 0.02, 0.05, 0.3])
        self._note("weather", "network", str(self._world.weather.requests))

    def _compact(self):
        self._world.api.compact()
        self._note("compact", "api")

    def _cut_off(self):
        """One process loses the API server, or all do because it has restarted."""
        everybody = self._world.processes()
        cut = self._chance.choice([everybody, *([each] for each in everybody)])
        seconds = self._chance.uniform(0, self._chance.choice([3, 25]))
        for process in cut:
            process.link.cut_until = max(process.link.cut_until, clock() + seconds)
        if cut is everybody:
            self._compact()
        self._note("outage", "api" if cut is everybody else cut[0].name, f"{seconds:.1f}")

    def _crash_pair(self):
        pair = self._pair()
        self._crash(self._members(pair), pair.revive)

    def _crash_on_node(self):
        machine = self._machine()
        both = [machine.plugin, machine.kubelet.process]
        self._crash(self._chance.choice([both, both[:1], both[:1], both[1:]]), machine.revive)

    def _crash(self, processes, revive):
        for process in processes:
            process.kill()
            self._note("crash", process.name)
        self._for_a_while(revive, self._chance.choice([0.2, 2, 10]))

    def _restart(self):
        machine, what = self._machine(), self._chance.choice(["node", "fabric", *["container"] * 4])
        self._note("restart", machine.name, what)
        if what == "node":
            machine.reboot()
            self._for_a_while(machine.revive, 10)
        elif what == "fabric":
            machine.wipe_fabric()
        elif machine.running:
            machine.exit(self._chance.choice(list(machine.running)), for_good=False)

    def _freeze_leader(self):
        processes = self._members(self._pair())
        for process in processes:
            process.freeze()
            self._note("freeze", process.name)

        def thaw():
            for process in processes:
                process.thaw()
                self._note("thaw", process.name)

        self._for_a_while(thaw, self._chance.choice([3, 45]))

    def _upset_fabric(self):
        machine, chance = self._machine(), self._chance
        if (fabric := machine.fabric) is None:
            return
        upset = chance.choice(["away", "slow", "untrainable"])
        if upset == "away":
            fabric.away = True
            self._for_a_while(partial(fabric.restart, resilient=True), 10)
        elif upset == "slow":
            fabric.seconds = chance.choice([1, 8])
            self._for_a_while(partial(setattr, fabric, "seconds", 0.05), 20)
        else:
            fabric.untrainable.add(number := chance.choice(list(fabric.table)))
            self._for_a_while(partial(fabric.untrainable.discard, number), 30)
        self._note("fabric", machine.name, upset)

    def _break_webhook(self):
        self._world.webhook.is_down = True
        self._for_a_while(partial(setattr, self._world.webhook, "is_down", False), 90)
        self._note("webhook down", "api")

    def _delete_node(self):
        """Its pods are collected, and its kubelet registers it again."""
        machine, api = self._machine(), self._world.api
        if machine.name in api.nodes:
            api.store("nodes", machine.name, None)
            for obj in pods_on(api, machine.name):
                api.delete_pod(name_of(obj), uid_of(obj), force=True)
            self._for_a_while(machine.register, 20)
            self._note("node deleted", machine.name)

    def _withhold(self):
        machine, chance = self._machine(), self._chance
        chips = chance.sample(machine.devices, chance.choice([0, 1, 1, 2]))
        if chance.random() < 0.3:
            machine.set_faulty(chips)
            self._note("chip fault", machine.name, spell(chips))
        elif machine.name in self._world.api.nodes:
            machine.withhold(chips)
            self._note("withhold", machine.name, spell(chips))
