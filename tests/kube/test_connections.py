import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from extender.kube.api import PODS, connect
from extender.kube.credentials import Credentials

KUBECONFIG = """
current-context: test
contexts: [{name: test, context: {cluster: test}}]
clusters: [{name: test, cluster: {server: "http://127.0.0.1:%d"}}]
"""


@pytest.fixture
def burst(desk, tmp_path):
    """Sends requests all at once and more in turn, and lists the connections that they use."""

    async def send(requests, before_reply, in_turn=0):
        peers = []

        async def answer(request):
            peers.append(request.transport.get_extra_info("peername"))
            if len(peers) <= requests:
                await before_reply()
            return web.json_response({})

        app = web.Application()
        app.router.add_get(PODS, answer)
        async with TestServer(app) as server:
            (kubeconfig := tmp_path / "kubeconfig").write_text(KUBECONFIG % server.port)
            async with connect(Credentials(kubeconfig), timeout=60) as api:
                await asyncio.gather(*(api.call("GET", PODS) for _ in range(requests)))
                for _ in range(in_turn):
                    await api.call("GET", PODS)
        return peers

    return send


async def test_a_burst_uses_the_connections_that_come_free(burst):
    assert len(set(await burst(40, lambda: asyncio.sleep(0)))) < 40


async def test_requests_that_hang_do_not_keep_the_next_ones_back(burst):
    assert len(set(await burst(40, asyncio.Barrier(40).wait))) == 40


async def test_connections_that_only_a_burst_needed_are_left_to_expire(burst):
    peers = await burst(10, asyncio.Barrier(10).wait, in_turn=10)
    assert len(set(peers[10:])) == 1
