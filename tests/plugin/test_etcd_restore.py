"""After a restore of etcd, what is true has a lower resourceVersion than what was known."""

from asyncio import sleep
from copy import deepcopy

import pytest

from tests.plugin.virtual import virtual_time
from tests.plugin.world import World


@virtual_time
async def test_a_fresh_list_replaces_the_node_whatever_its_version():
    async with World() as world:
        world.api.node["metadata"]["annotations"]["fabricfit.io/withhold"] = "3"
        world.api.restore_etcd()
        await sleep(5)
        assert (list(world.status.withheld), world.unhealthy) == (["3"], "3")


@virtual_time
async def test_a_chip_that_the_restored_node_withholds_is_not_given_out_before_the_next_list():
    async with World() as world:
        world.bind("pod", "0123")
        await sleep(1)
        world.api.node["metadata"]["annotations"]["fabricfit.io/withhold"] = "3"
        world.api.restore_etcd(watches_notice=False)
        assert await world.admit("pod") == "4567"


@pytest.mark.parametrize("end", [World.finish, World.delete])
@pytest.mark.parametrize("watches_notice", [True, False])
@virtual_time
async def test_a_pod_that_the_restore_brings_back_gets_its_own_set_again(end, watches_notice):
    async with World() as world:
        world.bind("pod", "45")
        backup = deepcopy(world.api.pods)
        await world.admit("pod")
        end(world, "pod")
        await sleep(5)

        world.api.pods = backup
        world.api.restore_etcd(watches_notice=watches_notice)
        await sleep(5)
        if watches_notice:
            assert world.agent.state.pod_cache.taken() == set("45")
        assert await world.admit("pod") == "45"


@virtual_time
async def test_an_answer_that_a_deletion_overtakes_does_not_bring_the_pod_back():
    async with World() as world:
        await world.run("pod", "45")
        pod_cache = world.agent.state.pod_cache
        asked, answer = pod_cache.mark(), deepcopy(world.api.pods["pod"])
        world.delete("pod")
        await sleep(5)
        pod_cache.before_list()
        pod_cache.put(answer, asked)
        assert pod_cache.taken() == set()
