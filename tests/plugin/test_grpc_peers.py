"""The plugin's gRPC against peers that are not Python. etcd and the kubelet both use grpc-go."""

import asyncio
import subprocess
from pathlib import Path

import grpc
import pytest

from extender.lab import binaries, free_port, wait_for
from extender.plugin.pod_resources import KubeletAway
from extender.plugin.pod_resources_client import KubeletLister
from extender.plugin.registration import stay_registered
from extender.plugin.sockets import Sockets, is_served
from extender.runtime.errors import UserError
from tests.plugin.waiting import until
from tests.plugin.world import World

pytestmark = pytest.mark.report(25)


@pytest.fixture
def etcd_as_kubelet(kubelet_dir):
    flags = [
        "--data-dir=etcd",
        "--listen-client-urls=unix://go:0",
        "--advertise-client-urls=unix://go:0",
        f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        "--heartbeat-interval=20",
        "--election-timeout=100",
    ]
    with subprocess.Popen([binaries.binary("etcd"), *flags], cwd=kubelet_dir) as etcd:
        try:
            wait_for(lambda: is_served(kubelet_dir / "go:0"), "etcd's socket")
            for folder in ("device-plugins", "pod-resources"):
                (kubelet_dir / folder / "kubelet.sock").symlink_to(kubelet_dir / "go:0")
            yield
        finally:
            etcd.kill()


@pytest.mark.usefixtures("etcd_as_kubelet")
async def test_a_go_server_understands_both_our_calls(kubelet_dir):
    """It can name the service that it lacks only after accepting the request's headers."""
    async with World() as world:
        registering = asyncio.create_task(stay_registered(world.agent, Sockets(kubelet_dir, 1.0)))
        await until(lambda: "unknown service v1beta1.Registration" in (world.status.blocked or ""))
        registering.cancel()
        await asyncio.wait([registering])
    with pytest.raises(KubeletAway) as failure:
        await KubeletLister(kubelet_dir, kubelet_dir / "pod-resources").list("nvidia.com/pgpu")
    assert failure.value.__cause__.code() == grpc.StatusCode.UNIMPLEMENTED


async def test_the_authority_is_localhost_and_a_go_client_is_understood(kubelet_dir):
    """A kubelet that never answers Register leaves the plugin's socket open to another caller."""
    heard, sockets = bytearray(), Sockets(kubelet_dir, 1.0)

    async def listen(reader, writer):
        writer.write(bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]))  # An empty SETTINGS frame.
        while data := await reader.read(4096):
            heard.extend(data)
        writer.close()

    server = await asyncio.start_unix_server(listen, sockets.kubelet)
    async with World() as world:
        registering = asyncio.create_task(stay_registered(world.agent, sockets))
        await until(lambda: b"nvidia.com/pgpu" in heard)
        (kubelet_dir / "plugin:0").symlink_to(sockets.own)
        client = await asyncio.create_subprocess_exec(
            *(binaries.binary("etcdctl", "etcd"), "--endpoints=unix://plugin:0", "get", "key"),
            cwd=kubelet_dir,
            stderr=subprocess.PIPE,
        )
        _, complaint = await client.communicate()
        registering.cancel()
        await asyncio.wait([registering])
    server.close()  # From Python 3.12, `async with` would wait for every connection to end.
    assert b":authority\tlocalhost" in heard
    assert b"code = Unimplemented" in complaint


def test_a_kubelet_folder_too_deep_for_a_socket_is_refused():
    with pytest.raises(UserError, match="give --kubelet-dir a shorter path"):
        Sockets(Path("/", "deep" * 20), 1.0)
