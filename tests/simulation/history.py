"""One history: a cluster drawn from a seed is shaken for some steps, healed, and then emptied."""

import asyncio
import logging
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from random import Random

from extender.records.nodes import DOMAIN_LABEL
from tests.plugin.virtual import EPOCH, clock
from tests.simulation import rest
from tests.simulation.admission import Budget, Webhook
from tests.simulation.apiserver import ApiServer, name_of, node_of, uid_of
from tests.simulation.auditor import Auditor
from tests.simulation.boards import BOARDS
from tests.simulation.faults import Saboteur
from tests.simulation.journal import Journal
from tests.simulation.machine import Machine
from tests.simulation.network import Weather
from tests.simulation.pair import Pair
from tests.simulation.processes import Loop, Process
from tests.simulation.room_auditor import RoomAuditor
from tests.simulation.workload import Users

FEATURES = (
    *("priorities", "gangs", "bypass", "force", "withholding", "plan-ahead", "starvation"),
    *("requests", "bindings", "watches", "outages"),
    *("crashes", "freezes", "node-crashes", "restarts", "fabric"),
    *("hostile", "budgets", "defrag", "newer", "webhooks", "node-deletion"),
)
"""A seed switches each on or off. With all on at once, some faults would hide the others' work."""

_UNEXPLAINED = 100.0  # A silent watch, then a reservation, then the scheduler's backoff.
_EXPLAINED = 900.0  # The longest that a node rests or a chip stays on probation, and to spare.
_DEPARTURES_AT_REST = 4
_PATIENCE, _STUCK_TIMEOUT = 60, 40


class World:
    def __init__(self, seed, features, journal):
        self.chance = chance = Random(seed)
        share = chance.choice([0.3, 0.55, 0.8])
        drawn = [name for name in FEATURES if chance.random() < share]
        self.features = drawn if features is None else features
        self.journal, self.weather = journal, Weather()
        self.api, self.machines = ApiServer(Random(chance.random())), {}
        self.auditor = Auditor(self)
        self.webhook = Webhook(self.api)
        if "budgets" in self.features:
            Budget(self.api)
        self.room_auditor = RoomAuditor(self)
        is_hostile = "hostile" in self.features
        count = chance.choice([1, 2, 3, 4]) + 2 * is_hostile
        self.boards = chance.choices(list(BOARDS), [2 + 2 * is_hostile, 1, 1], k=count)
        has_racks = chance.random() < 0.5
        for number, board in enumerate(self.boards):
            name, labels = f"n{number}", {"pool": "aab"[number % 3]}
            if has_racks and board == "h100":
                labels[DOMAIN_LABEL] = f"rack{number % 2 if is_hostile else 0}"
            self.machines[name] = Machine(self, name, board, labels)
        self.pairs = [Pair(self, name, self._settings()) for name in "ab"]

    def processes(self):
        return [
            *(each for pair in self.pairs for each in (pair.extender, pair.scheduler)),
            *(each for m in self.machines.values() for each in (m.plugin, m.kubelet.process)),
        ]

    def _settings(self):
        """The long waits are shortened, so that a history of minutes sees them end."""
        share = 0.3 if "starvation" in self.features else 0
        return {
            "plan_ahead_from": 1 if "plan-ahead" in self.features else 400,
            "activation_deadline": 30,
            "room": {
                "starvation_after": 20,
                "starvation_hold": 40,
                "starvation_share": share,
                "patience": _PATIENCE,
                "defrag": "defrag" in self.features,
            },
            "gangs": {
                "hold_timeout": 40,
                "worker_timeout": 300,
                "replacement_timeout": 20,
                "stuck_timeout": _STUCK_TIMEOUT,
            },
        }


@dataclass
class History:
    seed: int
    steps: int
    """The steps with faults. Those of coming to rest follow them."""
    features: list[str] | None = None
    seconds: float = 0.0

    def play(self, echo=None):
        self.journal = Journal(echo)
        runner = asyncio.Runner(loop_factory=partial(Loop, self.journal))
        with _logging_to(self.journal), runner:
            runner.run(self._play())
        return self

    @property
    def failure(self):
        return self.journal.failure

    @property
    def command(self):
        only = "" if self.features is None else f" --only '{','.join(self.features)}'"
        return f"python -m tests.simulation --seed {self.seed} --steps {self.steps}{only}"

    def report(self):
        guarantee, text, step = self.failure
        return "\n".join(
            [
                *self.journal.latest,
                f"Seed {self.seed} fails at step {step}: [{guarantee}] {text}",
                f"Replay it with: {self.command} --trace",
            ]
        )

    async def _play(self):
        world, journal = World(self.seed, self.features, self.journal), self.journal
        director = Process("director", journal)
        journal.step("world", "", f"{world.boards} {world.features}")
        ends = [director.spawn(self._direct(world)), director.spawn(journal.failed.wait())]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        journal.end()
        self.seconds = clock() - EPOCH
        for process in (director, *world.processes()):
            process.kill()

    async def _direct(self, world):
        await asyncio.sleep(4)
        users, saboteur = Users(world), Saboteur(world)
        churn = Process("users", world.journal)
        churn.spawn(users.churn())
        while world.journal.steps < self.steps:
            await asyncio.sleep(0.25)
        churn.kill()
        saboteur.heal()
        await _come_to_rest(world)
        # With nothing else going on, no other event makes up for a wake-up that was missed.
        for _ in range(_DEPARTURES_AT_REST):
            if bound := [obj for obj in world.api.pods.values() if node_of(obj)]:
                users.end(world.chance.choice(bound))
                await _come_to_rest(world)
        if "hostile" in world.features:
            await _empty(world)
            await asyncio.sleep(30)
            for count, stuck in ((30, 1), (12, 0)):
                users.burst(count, stuck=stuck)
                await _come_to_rest(world)
        await _empty(world)
        await _settle(world, "leak", {partial(rest.leftovers, world): _EXPLAINED})


async def _come_to_rest(world):
    await asyncio.sleep(1)
    limits = {
        partial(rest.needless_waits, world, despite=()): _UNEXPLAINED,
        partial(rest.needless_waits, world, despite=["lookahead"]): _UNEXPLAINED + _PATIENCE,
        partial(rest.needless_waits, world, despite=rest.EVERY_NOTICE): _EXPLAINED,
        partial(rest.needless_deference, world): 2 * _UNEXPLAINED,
        partial(rest.partial_gangs, world): _UNEXPLAINED + _STUCK_TIMEOUT,
        partial(rest.unstarted, world): _EXPLAINED,
    }
    await _settle(world, "stuck", limits)


async def _settle(world, guarantee, limits):
    """Wait until no check finds anything. Each may go on finding one thing for its limit."""
    began, since = clock(), {}
    while True:
        since = {(c, wrong): since.get((c, wrong), clock()) for c in limits for wrong in c()}
        if not since:
            return
        for (check, wrong), first in since.items():
            if clock() - first > limits[check] or clock() - began > 2 * _EXPLAINED:
                world.journal.fail(guarantee, f"{wrong}, for {clock() - first:.0f} s")
        await asyncio.sleep(1)


async def _empty(world):
    for obj in list(world.api.pods.values()):
        world.api.delete_pod(name_of(obj), uid_of(obj), force=True)
    if {"node-deletion", "withholding"} <= set(world.features):
        # A chip that a re-created Node inherited is released by withholding it first.
        for machine in world.machines.values():
            machine.withhold(machine.devices)
        await asyncio.sleep(_UNEXPLAINED)
    for machine in world.machines.values():
        machine.set_faulty([])
        machine.withhold([])
    world.journal.step("emptied", "user")


@contextmanager
def _logging_to(journal):
    log = logging.getLogger("extender")
    before = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [journal], False
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.handlers, log.propagate, level = before
        log.setLevel(level)
