import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.kube.endpoints import ANY_ADDRESS, Certificate, Endpoint

pytest.register_assert_rewrite("tests.kube.side_by_side")

from tests.kube.side_by_side import Desk  # noqa: E402


@pytest.fixture(scope="session")
def endpoints(tmp_path_factory):
    folder, calls = tmp_path_factory.mktemp("certificates"), []
    authority = Certificate(folder, "authority", authority=True)
    hosts = ["127.0.0.1", ANY_ADDRESS, "api.cluster.test"]
    certificates = {
        "authority": authority,
        "stranger": Certificate(folder, "stranger", authority=True),
        "serving": Certificate(folder, "serving", authority, hosts=hosts),
        "alice": Certificate(folder, "alice", authority),
        "bob": Certificate(folder, "bob", authority),
    }
    serving = certificates["serving"]
    with ExitStack() as stack:

        def start(name, *tls):
            return stack.enter_context(Endpoint(name, calls, *tls))

        yield SimpleNamespace(
            calls=calls,
            first=start("first", serving, authority),
            second=start("second", serving, authority),
            nameless=start("nameless", Certificate(folder, "api.cluster.test", authority)),
            plain=start("plain"),
            proxy=start("proxy"),
            tls_proxy=start("tls_proxy", serving),
            **certificates,
        )


@pytest.fixture
def desk(endpoints, tmp_path, monkeypatch):
    """An empty home and working folder, and none of this machine's own settings."""
    desk = Desk(endpoints, tmp_path, monkeypatch)
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("KUBE", "SSL_CERT", "POD_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return desk
