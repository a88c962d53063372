"""Registration over real sockets, with a kubelet whose every move the test makes."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest

from extender.kubelet import deviceplugin_pb2 as pb
from extender.kubelet import deviceplugin_pb2_grpc as rpc
from extender.kubelet.channels import open_channel, unix_address
from extender.lab import h100
from extender.plugin.registration import stay_registered
from extender.plugin.sockets import Sockets
from tests.plugin.waiting import until
from tests.plugin.world import World


class Kubelet(rpc.RegistrationServicer):
    def __init__(self, root):
        self.root, self.folder = root, root / "device-plugins"
        self.lists = []  # The first of each registration.
        self._streams = []
        self._server = None

    async def start(self):
        for socket in self.folder.iterdir():
            socket.unlink()
        self._server = grpc.aio.server()
        rpc.add_RegistrationServicer_to_server(self, self._server)
        self._server.add_insecure_port(unix_address(self.folder / "kubelet.sock"))
        await self._server.start()

    async def stop(self):
        await self._server.stop(None)
        await self.drop_streams()

    async def drop_streams(self):
        streams, self._streams = self._streams, []
        for channel, _ in streams:
            await channel.close()

    async def Register(self, request, context):  # noqa: N802
        channel = open_channel(self.folder / request.endpoint)
        stream = rpc.DevicePluginStub(channel).ListAndWatch(pb.Empty())
        self._streams.append((channel, stream))
        self.lists.append((await stream.read()).devices)
        return pb.Empty()


@pytest.fixture
async def kubelet(kubelet_dir):
    kubelet = Kubelet(kubelet_dir)
    await kubelet.start()
    yield kubelet
    await kubelet.stop()


@asynccontextmanager
async def plugin(kubelet, topology=None):
    async with World(topology) as world:
        sockets = Sockets(kubelet.root, 1.0)
        registering = asyncio.create_task(stay_registered(world.agent, sockets))
        try:
            yield world
        finally:
            registering.cancel()
            await asyncio.wait([registering])


async def registered(world, kubelet, times):
    def served():
        return len(kubelet.lists) >= times and world.status and not world.status.blocked

    await until(served)
    assert [(device.ID, device.health) for device in kubelet.lists[-1]] == [
        (device, "Healthy") for device in "01234567"
    ]


@pytest.mark.report(21, 23)
async def test_the_node_is_closed_until_a_late_kubelet_has_the_devices(kubelet):
    await kubelet.stop()
    async with plugin(kubelet) as world:
        await until(lambda: world.status and world.status.blocked)
        await kubelet.start()
        await registered(world, kubelet, 1)


@pytest.mark.report(23)
async def test_a_restarted_kubelet_gets_the_whole_list_again(kubelet):
    async with plugin(kubelet) as world:
        await registered(world, kubelet, 1)
        await kubelet.stop()
        await kubelet.start()
        await registered(world, kubelet, 2)


@pytest.mark.report(24)
async def test_a_stream_that_the_kubelet_drops_brings_a_new_registration(kubelet):
    """The kubelet does this to a new instance when the old one ends, and no socket changes."""
    async with plugin(kubelet) as world:
        await registered(world, kubelet, 1)
        await kubelet.drop_streams()
        await registered(world, kubelet, 2)


@pytest.mark.report(37)
async def test_devices_carry_no_numa_node_for_the_topology_manager_to_reject_a_set_by(kubelet):
    topology = h100()
    for place, device in enumerate(topology["devices"]):
        device["numa"] = place // 4
    async with plugin(kubelet, topology) as world:
        await registered(world, kubelet, 1)
    assert not any(device.HasField("topology") for device in kubelet.lists[0])
