import json
import time

import httpx
import pytest

from extender.lab import ApiError, hold_true, pod, wait_for
from extender.lab.api import Api

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
def proxy(lab):
    return lab.proxy()


@pytest.fixture
def client(lab, proxy):
    api = Api(proxy.url, lab.plane.admin_token, lab.plane.keys.client_context())
    yield api
    api.close()


def watch(client, timeout=30):
    # With no version, the API server waits for its cache to reach etcd's, and can give up with 504.
    query = {"watch": "true", "resourceVersion": "0"}
    return client.http.stream("GET", PODS, params=query, timeout=timeout)


def next_event(lines):
    event = json.loads(next(lines))
    return event["type"], event["object"].get("code") or event["object"]["metadata"]["name"]


def test_requests_pass_and_are_counted(lab, proxy, client):
    client.post(PODS, pod("a"))
    client.patch(f"{PODS}/a", {"metadata": {"labels": {"seen": "yes"}}})

    assert [p["metadata"]["name"] for p in client.items(PODS, labelSelector="seen=yes")] == ["a"]
    assert (proxy.count(), proxy.count("WRITE"), proxy.count("PATCH", "pods/a$")) == (3, 2, 1)


@pytest.mark.parametrize("status", [403, 429, 500])
def test_a_refused_write_is_not_stored(lab, proxy, client, status):
    proxy.refuse("POST", "/pods", status, times=1)

    with pytest.raises(ApiError) as refusal:
        client.post(PODS, pod("a"))

    assert refusal.value.status == status
    assert not lab.exists("a")
    client.post(PODS, pod("a"))


def test_a_write_whose_reply_is_dropped_is_stored(lab, proxy, client):
    proxy.drop_reply("POST", "/pods")

    with pytest.raises(httpx.TransportError):
        client.post(PODS, pod("a"))

    assert lab.exists("a")


@pytest.mark.parametrize("hang_up", [False, True])
def test_a_held_write_lands_after_its_client_has_given_up(lab, proxy, client, hang_up):
    held = proxy.hold("POST", "/pods", hang_up=hang_up)
    client.items(PODS)
    with pytest.raises(httpx.TransportError):
        client.http.post(PODS, json=pod("a"), timeout=httpx.Timeout(30, read=0.2))
    held.wait_caught()
    hold_true(lambda: not lab.exists("a"), "the write to be held", 0.2)

    assert held.land() == 201
    assert lab.exists("a")


def test_a_held_reply_belongs_to_a_stored_write(lab, proxy, client):
    proxy.hold_reply("POST", "/pods")

    with pytest.raises(httpx.ReadTimeout):
        client.http.post(PODS, json=pod("a"), timeout=httpx.Timeout(30, read=0.2))

    wait_for(lambda: lab.exists("a"), "the write to be stored")


def test_writes_and_events_can_be_delayed(proxy, client):
    proxy.delay("WRITE", "/pods", 0.2)
    proxy.delay_watches("/pods", 0.2)
    with watch(client) as reply:
        started = time.monotonic()
        client.post(PODS, pod("late"))
        lines = reply.iter_lines()
        while next_event(lines) != ("ADDED", "late"):
            pass

    assert time.monotonic() - started >= 0.4


def test_held_events_are_lost_when_the_watch_expires(lab, proxy, client):
    with proxy.hold_watches("/pods"), watch(client) as reply:
        lab.create_pod("a")
        proxy.expire_watches("/pods")
        lines = reply.iter_lines()

        assert next_event(lines) == ("ERROR", 410)
        assert list(lines) == []


def test_a_watch_can_expire_by_http_status(proxy, client):
    with watch(client) as reply:
        proxy.expire_watches("/pods", in_stream=False)
        reply.read()

    for status in (410, 200):
        with watch(client) as reply:
            assert reply.status_code == status


def test_a_cut_watch_breaks(proxy, client):
    with watch(client) as reply:
        proxy.cut_watches()
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            reply.read()


def test_a_silenced_watch_stays_open_and_says_nothing(lab, proxy, client):
    with watch(client, timeout=1) as reply:
        proxy.silence_watches()
        lab.create_pod("a")
        with pytest.raises(httpx.ReadTimeout):
            next(reply.iter_lines())

    with watch(client) as reply:
        assert next_event(reply.iter_lines()) == ("ADDED", "a")
