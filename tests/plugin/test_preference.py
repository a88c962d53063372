"""What the plugin advises the kubelet when the usual grounds for its preferred are missing."""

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


@pytest.mark.report(35)
@virtual_time
async def test_a_pod_with_no_assignment_is_steered_off_withheld_chips_that_are_still_on_offer():
    async with World() as world:
        world.api.lagging = True
        await world.annotate("withhold", "0, 2, 6")
        assert world.unhealthy == ""
        assert await world.run("direct", gpus=2) == "45"
