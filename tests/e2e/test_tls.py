"""The extender alone, added to a stock scheduler over mutual TLS, as the manual has it."""

import ssl

import httpx
import pytest
import yaml

from extender.lab import h100, is_valid_set
from extender.lab.components import shipped_scheduler_config
from extender.lab.manifests import STOCK_SCHEDULER
from tests.deploy.manual import example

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


def test_the_manuals_entry_differs_from_the_shipped_one_only_in_how_it_connects():
    (documented,), (shipped,) = addition()["extenders"], shipped_scheduler_config()["extenders"]

    differences = {key for key in documented | shipped if documented.get(key) != shipped.get(key)}

    assert differences == {"urlPrefix", "enableHTTPS", "tlsConfig"}
