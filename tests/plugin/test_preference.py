"""The kubelet fails a pod for good if GetPreferredAllocation returns an error."""

import asyncio

import pytest

from tests.plugin.virtual import virtual_time
from tests.plugin.world import World


@pytest.mark.report(11)
@virtual_time
async def test_an_unforeseen_error_gives_no_advice_and_the_pod_still_starts(monkeypatch):
    async def unreadable(resource):
        raise OSError("Input/output error")

    async with World() as world:
        world.bind("pod", "01")
        with monkeypatch.context() as patch:
            patch.setattr(world.lister, "list", unreadable)
            preference = world.agent.admission.prefer(2, "01234567")
            assert await asyncio.gather(preference, return_exceptions=True) == [()]
            assert await world.admit("pod") == "01"
        await world.start("pod")
