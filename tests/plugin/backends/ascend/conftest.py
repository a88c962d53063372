import asyncio
import time

import pytest

from extender.plugin.backends.ascend.backend import open_backend
from extender.plugin.backends.ascend.settings import AscendSettings
from extender.plugin.backends.base import Context
from tests.doubles.npu_smi import AscendServer


class Driver:
    """Plays the plugin's part towards a backend."""

    def __init__(self, server, state_dir, settings):
        self.changed = asyncio.Event()
        context = Context(
            node_name="atlas-1",
            resource=settings.pop("resource", None),
            state_dir=state_dir,
            clock=time.time,
            changed=self.changed.set,
        )
        self.backend = open_backend(AscendSettings(**server.settings | settings), context)

    async def until(self, condition):
        """Ticks until a discovery passes the test, and returns that discovery."""
        deadline = time.monotonic() + 60
        while not condition(discover := await self.backend.discover()):
            assert time.monotonic() < deadline, discover
            await asyncio.sleep(0.1)
        return discover

    async def withholds(self, *physical, saying=""):
        """Waits until every chip has been seen and just these are withheld; gives the reasons."""

        def reasons(discover):
            return {int(device.split("-")[1]): why for device, why in discover.withheld.items()}

        def settled(discover):
            return (
                discover.topology
                and set(reasons(discover)) == set(physical)
                and all(
                    saying in why and "not yet answered" not in why
                    for why in reasons(discover).values()
                )
            )

        return reasons(await self.until(settled))


@pytest.fixture
def server(tmp_path):
    return lambda *args, **options: AscendServer(tmp_path / "server", *args, **options)


@pytest.fixture
async def start(tmp_path):
    drivers = []

    def start(server, **settings):
        drivers.append(Driver(server, tmp_path / "state", settings))
        return drivers[-1]

    yield start
    for driver in drivers:
        await driver.backend.close()
