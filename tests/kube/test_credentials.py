import base64
import json
import tempfile

import pytest

from extender.kube.api import connect
from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError
from extender.lab import ControlPlane
from extender.lab.keys import Keys


def new_keys(folder):
    folder.mkdir()
    return Keys(folder)


def write_kubeconfig(path, server, authority, client, *, embedded):
    def entry(key, file):
        data = base64.b64encode(file.read_bytes()).decode()
        return {f"{key}-data": data} if embedded else {key: str(file)}

    cluster = {"server": server} | entry("certificate-authority", authority.certificate)
    user = entry("client-certificate", client.certificate) | entry("client-key", client.serving_key)
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}],
    }
    path.write_text(json.dumps(config))
    return path


def test_embedded_keys_are_not_left_on_disk_for_a_kill_to_strand(tmp_path, monkeypatch):
    keys, scratch = new_keys(tmp_path / "keys"), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    config = write_kubeconfig(tmp_path / "config", "https://localhost", keys, keys, embedded=True)
    credentials = Credentials(config)
    credentials.reload()
    assert len(credentials.tls.get_ca_certs()) == 1
    assert list(scratch.iterdir()) == []


def test_keys_in_files_of_their_own_need_no_temporary_folder(tmp_path, monkeypatch):
    keys = new_keys(tmp_path / "keys")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    config = write_kubeconfig(tmp_path / "config", "https://localhost", keys, keys, embedded=False)
    assert len(Credentials(config).tls.get_ca_certs()) == 1


async def test_a_client_certificate_that_is_refused_gives_way_to_its_replacement(tmp_path):
    old, new, config = new_keys(tmp_path / "old"), new_keys(tmp_path / "new"), tmp_path / "config"
    with ControlPlane([f"--client-ca-file={new.certificate}"]) as plane:
        write_kubeconfig(config, plane.url, plane.keys, old, embedded=True)
        unrenewed, renewed = Credentials(config), Credentials(config)
        async with connect(unrenewed, timeout=60) as api:
            with pytest.raises(ApiError, match="HTTP 401"):
                await api.call("GET", "/api")

        write_kubeconfig(config, plane.url, plane.keys, new, embedded=True)

        async with connect(renewed, timeout=60) as api:
            assert (await api.call("GET", "/api"))["versions"] == ["v1"]


async def test_a_replaced_cluster_authority_is_trusted_without_a_restart(tmp_path):
    former, config = new_keys(tmp_path / "former"), tmp_path / "config"
    with ControlPlane([f"--client-ca-file={former.certificate}"]) as plane:
        write_kubeconfig(config, plane.url, former, former, embedded=True)
        async with connect(Credentials(config), timeout=60) as api:
            write_kubeconfig(config, plane.url, plane.keys, former, embedded=True)
            with pytest.raises(ApiError, match="certificate"):
                await api.call("GET", "/api")
            assert (await api.call("GET", "/api"))["versions"] == ["v1"]
