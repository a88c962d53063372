import json
import os
import tempfile
import time

import pytest
import yaml

from extender.cli.options import name_context
from extender.kube import credentials
from extender.kube.api import connect
from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError
from extender.lab import ControlPlane
from extender.lab.keys import Keys
from tests.kube.side_by_side import call_at, embedded


def new_keys(folder):
    folder.mkdir()
    return Keys(folder)


def write_kubeconfig(path, server, authority, client):
    cluster = {"server": server, "certificate-authority-data": embedded(authority.certificate)}
    user = {
        "client-certificate-data": embedded(client.certificate),
        "client-key-data": embedded(client.serving_key),
    }
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}],
    }
    path.write_text(json.dumps(config))
    return path


@pytest.mark.parametrize("in_memory", [True, False])
def test_embedded_keys_are_not_left_on_disk(desk, endpoints, monkeypatch, in_memory):
    """Where a file can be kept in memory, a read-only file system will do."""
    scratch, alice = desk.folder / "scratch", endpoints.alice
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    if not in_memory:
        scratch.mkdir()
        monkeypatch.delattr(os, "memfd_create", raising=False)
    elif not hasattr(os, "memfd_create"):
        pytest.skip("this build of Python has no memfd_create")
    certificate, key = embedded(alice.file), embedded(alice.key_file)
    desk.use(user={"client-certificate-data": certificate, "client-key-data": key})
    assert desk.by_fabricfit() == [call_at(token=None, certificate="alice")]
    assert list(scratch.glob("*")) == []


@pytest.fixture
def account(desk, endpoints, monkeypatch):
    """What a pod is given. kubectl's path for it is fixed, so kubectl is not run beside these."""
    desk.write("account/ca.crt", endpoints.authority.file.read_bytes())
    desk.write("account/token", "pod")
    desk.write("account/namespace", "ops")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", desk.folder / "account")
    desk.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    desk.setenv("KUBERNETES_SERVICE_PORT", str(endpoints.second.port))


def test_a_pod_uses_its_service_account_and_follows_its_token(desk, account, monkeypatch):
    own = Credentials()
    assert own.namespace() == "ops"
    assert desk.by_fabricfit(own) == [call_at("second", "pod")]
    desk.write("account/token", "rotated")
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert desk.by_fabricfit(own) == [call_at("second", "rotated")]


@pytest.mark.report(62)
def test_a_kubeconfig_in_the_home_folder_comes_before_the_service_account(desk, account):
    desk.use()
    assert desk.by_fabricfit() == [call_at("first")]


def test_a_named_file_that_is_missing_does_not_fall_back_on_the_service_account(desk, account):
    desk.setenv("KUBECONFIG", "absent")
    desk.refuses("absent: there is no such file")


@pytest.mark.report(62)
@pytest.mark.parametrize("new_context", ["a", "b"])
def test_a_running_command_never_moves_to_another_cluster(desk, endpoints, new_context):
    desk.use(user={"token": "revoked"})
    running = Credentials()
    desk.use(name=new_context, cluster={"server": endpoints.second.url})
    with pytest.raises(ApiError, match=r"Unauthorized, and .*context.* 'a'"):
        desk.by_fabricfit(running)
    assert endpoints.calls == [call_at("first", "revoked")] * 2


def test_the_context_is_named_on_standard_error(desk, endpoints, capsys):
    desk.use(name="prod\x1b[2J", user={"token": "t", "as": "viewer"})
    name_context(Credentials())
    said = f"Using context prod\\x1b[2J ({endpoints.first.url}, as viewer).\n"
    assert capsys.readouterr() == ("", said)


@pytest.mark.report(62)
async def test_a_context_that_impersonates_has_only_that_users_rights(lab, tmp_path):
    config = yaml.safe_load(lab.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "viewer"
    (tmp_path / "config").write_text(json.dumps(config))
    async with connect(Credentials(tmp_path / "config"), timeout=60) as api:
        with pytest.raises(ApiError, match='User "viewer" cannot patch'):
            await api.annotate_node("hgx-1", {"fabricfit.io/withhold": "3"})


async def test_a_client_certificate_that_is_refused_gives_way_to_its_replacement(tmp_path):
    old, new, config = new_keys(tmp_path / "old"), new_keys(tmp_path / "new"), tmp_path / "config"
    with ControlPlane([f"--client-ca-file={new.certificate}"]) as plane:
        write_kubeconfig(config, plane.url, plane.keys, old)
        unrenewed, renewed = Credentials(config), Credentials(config)
        async with connect(unrenewed, timeout=60) as api:
            with pytest.raises(ApiError, match="HTTP 401"):
                await api.call("GET", "/api")

        write_kubeconfig(config, plane.url, plane.keys, new)

        async with connect(renewed, timeout=60) as api:
            assert (await api.call("GET", "/api"))["versions"] == ["v1"]


async def test_a_replaced_cluster_authority_is_trusted_without_a_restart(tmp_path):
    former, config = new_keys(tmp_path / "former"), tmp_path / "config"
    with ControlPlane([f"--client-ca-file={former.certificate}"]) as plane:
        write_kubeconfig(config, plane.url, former, former)
        async with connect(Credentials(config), timeout=60) as api:
            write_kubeconfig(config, plane.url, plane.keys, former)
            with pytest.raises(ApiError, match="certificate"):
                await api.call("GET", "/api")
            assert (await api.call("GET", "/api"))["versions"] == ["v1"]
