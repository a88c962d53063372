"""Whatever happens to a node, in whatever order, its pods' sets are valid, exclusive and active."""

import random
from asyncio import sleep
from contextlib import suppress

import pytest

from extender.lab import h100, is_valid_set
from extender.plugin.allocator import Refused
from tests.plugin.virtual import virtual_time
from tests.plugin.world import World

SETS = ["".join(partition["devices"]) for partition in h100()["partitions"]]


class History:
    def __init__(self, world, chance):
        self.world, self.chance = world, chance
        self.bound, self.admitted, self.running = [], [], []
        self.withheld = ""
        self.names = (f"pod-{number}" for number in range(1000))

    def take(self, names):
        return names.pop(self.chance.randrange(len(names)))

    async def bind(self):
        """As a careless extender would, or none."""
        devices, name = self.chance.choice([*SETS, "12", "56"]), next(self.names)
        assigned = self.chance.random() < 0.7
        self.world.bind(name, devices if assigned else "", gpus=len(devices))
        self.bound.append(name)

    async def edit(self):
        if names := self.bound + self.running:
            self.world.assign(self.chance.choice(names), self.chance.choice(SETS))

    async def admit(self):
        if not self.bound:
            return
        world, name = self.world, self.take(self.bound)
        overrule = self.chance.choice(["", "", "", *self.chance.sample(SETS, 1)])
        others = set().union(*world.given.values())
        try:
            devices = await world.admit(name, overrule=overrule)
        except Refused:
            world.finish(name, "Failed")
            return
        assert is_valid_set(h100(), devices)
        assert not set(devices) & (others | set(self.withheld))
        self.admitted.append(name)

    async def start(self):
        if self.admitted:
            name = self.chance.choice(self.admitted)
            with suppress(Refused):
                await self.world.start(name)
                assert self.world.given[name] in self.active_sets()
                self.admitted.remove(name)
                self.running.append(name)

    async def end(self):
        if names := self.chance.choice([self.running, self.running, self.admitted, self.bound]):
            self.chance.choice([self.world.finish, self.world.delete])(self.take(names))

    async def withhold(self):
        self.withheld = self.chance.choice(["", "", *"0357"])
        self.world.api.annotate_node({"fabricfit.io/withhold": self.withheld})

    async def disturb(self):
        world = self.world
        world.api.lagging = self.chance.random() < 0.4
        world.fabric.away = self.chance.random() < 0.2
        world.fabric.seconds = self.chance.choice([0, 0.5, 8])
        if self.chance.random() < 0.3:
            world.fabric.restart(resilient=True)
        if self.chance.random() < 0.3:
            await world.restart_plugin()

    def active_sets(self):
        return [self.world.fabric.table[number] for number in self.world.fabric.on]


@pytest.mark.parametrize("seed", range(40))
@virtual_time
async def test_no_history_gives_a_bad_set_or_cuts_off_a_running_pod(seed):
    async with World(active=()) as world:
        history = History(world, chance := random.Random(seed))
        steps = [history.bind, history.admit, history.start] * 3
        steps += [history.end, history.end, history.edit, history.withhold, history.disturb]
        for _ in range(80):
            await chance.choice(steps)()
            await sleep(chance.choice([0, 0, 0.03, 0.3, 3]))
            for name in history.running:
                assert world.given[name] in history.active_sets()

        world.api.lagging = world.fabric.away = False
        world.fabric.seconds = 0
        for name in history.bound:
            world.delete(name)
        await sleep(20)
        for name in history.admitted:
            await world.start(name)
        assert sorted(map(sorted, history.active_sets())) == sorted(
            map(sorted, world.given.values())
        )
        assert (world.status.blocked, world.status.unavailable) == (None, {})
        for name, devices in world.given.items():
            assert set(world.held.get(name) or world.assigned(name)) == devices
