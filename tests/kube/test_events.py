from asyncio import sleep

import pytest

from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.kube.events import Recorder
from extender.lab import pod
from extender.records.pods import read_pod
from tests.plugin.virtual import clock, virtual_time


class EventServer:
    """A Transport that takes events, or fails with `status`."""

    def __init__(self, status=None):
        self.status, self.calls, self.stored = status, 0, []
        self.recorder = Recorder(Api(self), "test", clock)

    async def request(self, method, path, *, params, body, timeout):
        self.calls += 1
        if self.status is not None:
            raise ApiError(self.status, "not now")
        self.stored.append(body["message"])
        return body

    async def hear(self, message, seconds):
        """As from a loop that reports the same thing at every pass."""
        for _ in range(seconds):
            self.recorder.node("hgx", "GPUsBlocked", message)
            await self.recorder.flush()
            await sleep(1)


@virtual_time
async def test_an_event_is_repeated_only_after_half_an_hour_or_a_change():
    server = EventServer()
    await server.hear("fan", 1790)
    assert server.stored == ["fan"]
    await server.hear("fan", 20)
    await server.hear("link", 20)
    assert server.stored == ["fan", "fan", "link"]


@pytest.mark.parametrize("status", [0, 403, 429, 500])
@virtual_time
async def test_an_event_that_was_lost_is_sent_again_within_a_minute(status):
    server = EventServer(status)
    await server.hear("fan", 1)
    server.status = None
    await server.hear("fan", 62)
    assert server.stored == ["fan"]


@virtual_time
async def test_a_lasting_refusal_costs_one_call_a_minute():
    server = EventServer(403)
    await server.hear("fan", 600)
    assert server.calls <= 10


@virtual_time
async def test_what_a_pod_was_told_is_remembered_until_it_is_gone():
    recorder, waiting = EventServer().recorder, read_pod(pod("p", 1, metadata={"uid": "p"}))
    recorder.pod(waiting, "ChipWithheld", "fan")
    await sleep(30)
    assert recorder.has_told(waiting, "ChipWithheld", within=60)
    assert not recorder.has_told(waiting, "ChipWithheld", within=20)
    recorder.forget("p")
    assert not recorder.has_told(waiting, "ChipWithheld", within=60)
