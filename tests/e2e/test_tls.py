"""The extender alone, added to a stock scheduler over mutual TLS, as the manual has it."""

import asyncio
import shutil
import ssl
import tempfile
from pathlib import Path

import httpx
import pytest
import yaml

from extender.lab import free_port, h100, is_valid_set
from extender.lab.components import shipped_scheduler_config
from extender.lab.keys import Keys
from extender.lab.manifests import STOCK_SCHEDULER
from extender.runtime.settings import Address
from extender.serve import listeners
from extender.serve.settings import TlsSettings
from tests.deploy.manual import example
from tests.plugin.waiting import until

HOST = "fabricfit-extender.fabricfit.svc"


def addition(folder="/etc/kubernetes/fabricfit"):
    text = example("install.md", "enableHTTPS")
    return yaml.safe_load(text.replace("/etc/kubernetes/fabricfit", str(folder)))


def call_filter(url, authority, *client):
    context = ssl.create_default_context(cafile=authority)
    if client:
        context.load_cert_chain(*client)
    with httpx.Client(verify=context, trust_env=False, timeout=60) as http:
        return http.post(f"{url}/filter", json={}, extensions={"sni_hostname": HOST})


def test_only_the_holder_of_the_client_certificate_reaches_the_verbs(release):
    lab, folder = release.lab, release.lab.folder
    lab.add_node("hgx-1")
    release.shell(example("install.md", "openssl req"))
    release.install(yaml.safe_load(example("install.md", "tlsSecret")))
    pod = release.pod("statefulsets")
    pod.start("extender")
    url = f"https://127.0.0.1:{pod.port(8888)}"
    config = addition(folder)
    config["extenders"][0]["urlPrefix"] = url

    lab.start_stock_scheduler(edit=lambda stock: stock.update(config))
    lab.create_pod("train", 4, scheduler=STOCK_SCHEDULER)

    assert is_valid_set(h100(), lab.wait_assignment("train")["devices"])
    authority = folder / "ca.crt"
    assert call_filter(url, authority, folder / "client.crt", folder / "client.key").is_success
    another_authoritys = lab.plane.keys.certificate, lab.plane.keys.serving_key
    the_servers_own = folder / "tls.crt", folder / "tls.key"
    for client in ((), another_authoritys, the_servers_own):
        with pytest.raises(httpx.TransportError):
            call_filter(url, authority, *client)
    with pytest.raises(httpx.TransportError):
        httpx.post(f"{url.replace('https', 'http')}/filter", json={})


async def test_a_renewed_certificate_is_served_once_its_key_has_come(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(listeners, "_CERTIFICATE_CHECK", 0.05)
    old, new, client = (Keys(Path(tempfile.mkdtemp(dir=tmp_path))) for _ in range(3))
    served = shutil.copy(old.certificate, tmp_path), shutil.copy(old.serving_key, tmp_path)
    tls = TlsSettings(cert_file=served[0], key_file=served[1], client_ca_file=client.certificate)
    address = Address("127.0.0.1", free_port())
    listener = listeners.Listener(address, [], tls)

    async def serves(keys):
        context = keys.client_context()
        context.load_cert_chain(client.certificate, client.serving_key)
        async with httpx.AsyncClient(verify=context, trust_env=False, timeout=60) as http:
            try:
                return (await http.get(f"https://{address}/")).status_code == 404
            except httpx.ConnectError:
                return False

    listening = asyncio.create_task(listener.listen())
    try:
        assert await serves(old)
        shutil.copy(new.certificate, tls.cert_file)
        await until(lambda: "the key must belong to the certificate" in caplog.text)
        assert await serves(old)

        shutil.copy(new.serving_key, tls.key_file)
        async with asyncio.timeout(60):
            while not await serves(new):
                await asyncio.sleep(0.05)
        assert not await serves(old)
    finally:
        listener.should_exit = True
        await listening


def test_the_manuals_entry_differs_from_the_shipped_one_only_in_how_it_connects():
    (documented,), (shipped, _) = addition()["extenders"], shipped_scheduler_config()["extenders"]

    differences = {key for key in documented | shipped if documented.get(key) != shipped.get(key)}

    assert differences == {"urlPrefix", "enableHTTPS", "tlsConfig"}
