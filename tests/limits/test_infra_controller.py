"""Whatever the infra controller answers, a poll ends, and other nodes stay as they were."""

import asyncio
import json
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.fabrics.nvlink.client import Controller, ControllerError
from extender.fabrics.nvlink.gang_partitions import GangPartitions, MemberNode
from extender.fabrics.nvlink.restrictions import close_nodes
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.fabrics.nvlink.wiring_poller import WiringPoller
from extender.lab import h100, manifests
from extender.records.holds import read_holds_and_restrictions, write_holds_and_restrictions
from extender.scheduler.context import Context
from extender.scheduler.settings import SchedulerSettings
from tests.doubles.infra_controller import PARTITION, InfraController
from tests.limits.mutations import each_value_replaced, fuzzing, spoilt_document, spoilt_text, words
from tests.limits.test_annotations import EXTREMES

GO_ZERO = "0001-01-01T00:00:00Z"  # How Go writes a time that was never set.
ROW = {"id": "r", "instanceId": "odd-id", PARTITION: "p", "nvLinkDomainId": "rack"}
ROW |= {"deviceInstance": 0, "status": "Pending", "created": GO_ZERO, "updated": GO_ZERO}
ODD = {
    "instance": {"id": "odd-id", "name": "odd", "status": "Ready", "labels": {"a": "b"}},
    "nvlink-interface": ROW,
    "nvlink-logical-partition": {"id": "p", "name": "p", "status": "Ready", "description": "d"},
}
ONE_ROW = {"X-Pagination": '{"total": 1}'}


class NodeView(InfraController):
    """It knows the node "sound", and lists the rows in `odd` too, or gives the `canned` reply."""

    def __init__(self, folder):
        super().__init__()
        self.odd, self.canned = ODD, None
        self.add_instance("sound", "rack", self.add_partition("shared"))
        self.extender = Context(self, SchedulerSettings(), time.time)
        self.extender.leadership.leads = lambda: True
        for name in ("sound", "odd"):
            self.extender.nodes.put(manifests.node(name, h100()))
        self.nvlink = NvlinkSettings(**self.settings(folder))
        requests = self.extender.metrics.counter("calls", "", "method", "status")
        self.client = Controller(self.extender, self.nvlink, requests)

    def answer(self, method, target, authorization, body):
        if self.canned:
            return self.canned
        status, headers, text = super().answer(method, target, authorization, body)
        if status != 200:
            return status, headers, text
        rows = [self.odd[target.partition("?")[0].rpartition("/")[2]], *json.loads(text)]
        return status, {"X-Pagination": json.dumps({"total": len(rows)})}, json.dumps(rows)

    async def request(self, *_, **__):
        """As an API server with no nodes to restore, which takes any write."""
        return {"metadata": {}}

    def use(self):
        """Does with the replies what the extender does, and returns the nodes that are closed."""
        return asyncio.run(asyncio.wait_for(self._use(), 30))

    async def _use(self):
        ledger = self.extender.ledger
        poller = WiringPoller(self.extender, self.nvlink, self.client)
        register = GangPartitions(self.extender, "test")
        await register.load()
        async with self.client.connected():
            await poller.poll()
            assert not any(map(register.is_leftover, await self.client.partitions()))
        close_nodes(ledger, poller, register)
        restrictions = ledger.node_infos["odd"].restrictions
        stored = {
            key: text for key, text in write_holds_and_restrictions(restrictions).items() if text
        }
        assert read_holds_and_restrictions(stored) == restrictions
        member = MemberNode("odd", "odd-id", poller.wiring("odd-id").partitions)
        await register.store(register.open("a/b", [member]), member)
        return {name for name, info in ledger.node_infos.items() if info.closed}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with NodeView(tmp_path_factory.mktemp("site")) as site:
        yield site


def assert_harmless(site, odd=ODD, canned=None):
    site.odd, site.canned = odd, canned
    try:
        site.use()
    except ControllerError as error:
        assert len(str(error)) < 500
    assert not site.extender.ledger.node_infos["sound"].closed


def test_the_rows_that_are_spoilt_below_are_read(site):
    site.odd, site.canned = ODD, None
    assert site.use() == {"odd"}


@pytest.mark.parametrize("path", ODD)
def test_an_extreme_in_any_field_closes_one_node_or_fails_the_poll(site, path):
    for row in each_value_replaced(ODD[path], EXTREMES):
        assert_harmless(site, ODD | {path: row})


@pytest.mark.parametrize("path", ODD)
@fuzzing(25)
@given(data=st.data())
def test_a_spoilt_row_closes_one_node_or_fails_the_poll(site, path, data):
    assert_harmless(site, ODD | {path: data.draw(spoilt_document(ODD[path]))})


@fuzzing(60)
@given(
    status=st.sampled_from([200, 200, 200, 302, 400, 401, 404, 500]),
    pages=spoilt_text(ONE_ROW["X-Pagination"]).map(lambda text: ascii(text)[1:-1]),
    body=spoilt_text(json.dumps([ODD["instance"]]), '{"message": "no"}') | words,
)
def test_a_spoilt_reply_fails_the_poll_at_worst(site, status, pages, body):
    assert_harmless(site, canned=(status, {"X-Pagination": pages}, body))
    assert_harmless(site, canned=(status, ONE_ROW, body))


@pytest.mark.parametrize(
    "body",
    [json.dumps([ODD["instance"]]), "[]", "{}"],
    ids=["the same page for ever", "no rows", "no list"],
)
def test_a_list_that_never_reaches_its_total_is_not_believed(site, body):
    site.canned = 200, {"X-Pagination": json.dumps({"total": 10**12})}, body
    with pytest.raises(ControllerError, match="instance list is unreadable"):
        site.use()


async def test_a_reply_that_trickles_is_given_up_after_the_request_timeout(site):
    async def trickle(_, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
        with suppress(ConnectionError):
            while True:
                writer.write(b" ")
                await writer.drain()
                await asyncio.sleep(0.01)

    async with await asyncio.start_server(trickle, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        settings = NvlinkSettings(**dict(site.nvlink) | {"url": url, "request_timeout": 0.3})
        requests = site.extender.metrics.counter("slow_calls", "", "method", "status")
        client = Controller(site.extender, settings, requests)
        async with client.connected(), asyncio.timeout(10):
            with pytest.raises(ControllerError, match="timed out") as raised:
                await client.delete_partition("p")

    assert raised.value.may_have_happened
