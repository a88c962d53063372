"""Proxies and their exemptions, beside the real kubectl wherever loopback can show it."""

import pytest
from yarl import URL

from extender.kube.proxies import choose_proxy
from tests.kube.endpoints import ANY_ADDRESS
from tests.kube.side_by_side import call_at

pytestmark = pytest.mark.report(62)


def tunnel(host, at="proxy", **more):
    return {"at": at, "tunnel": host, **more}


@pytest.mark.parametrize(
    ("variables", "proxied"),
    [
        ({"HTTPS_PROXY": "http://{proxy}"}, True),
        ({"https_proxy": "{proxy}"}, True),
        ({"HTTPS_PROXY": "{proxy}", "https_proxy": "{other}"}, True),
        ({"HTTPS_PROXY": "", "https_proxy": "{proxy}"}, True),
        ({"HTTP_PROXY": "{proxy}", "ALL_PROXY": "{proxy}"}, False),
        ({"HTTPS_PROXY": "{proxy}", "NO_PROXY": "a.test, 0.0.0.0"}, False),
        ({"HTTPS_PROXY": "{proxy}", "no_proxy": "a.test,*"}, False),
        ({"HTTPS_PROXY": "{proxy}", "NO_PROXY": "0.0.0.9/8"}, False),
        ({"HTTPS_PROXY": "{proxy}", "NO_PROXY": "0.0.0.0:{port}"}, False),
        ({"HTTPS_PROXY": "{proxy}", "NO_PROXY": "0.0.0.0:1,10.0.0.0/8,.0,::/0,"}, True),
        ({"HTTPS_PROXY": "{proxy}", "NO_PROXY": "a.test", "no_proxy": "*"}, True),
        ({"HTTPS_PROXY": "socks5://{proxy}", "NO_PROXY": "*"}, False),
    ],
)
def test_the_environment_chooses_the_proxy(desk, endpoints, variables, proxied):
    port = endpoints.first.port
    proxy, other = (f"127.0.0.1:{each.port}" for each in (endpoints.proxy, endpoints.plain))
    desk.use(cluster={"server": f"https://{ANY_ADDRESS}:{port}"})
    for name, value in variables.items():
        desk.setenv(name, value.format(proxy=proxy, other=other, port=port))
    desk.both_send(*[tunnel(ANY_ADDRESS)] * proxied, call_at())


def test_loopback_is_exempt_from_the_environments_proxy(desk, endpoints):
    desk.use()
    desk.setenv("HTTPS_PROXY", endpoints.proxy.url)
    desk.both_send(call_at())


def test_plain_http_takes_the_other_variable(desk, endpoints):
    server = f"http://{ANY_ADDRESS}:{endpoints.plain.port}"
    desk.use(cluster={"server": server})
    desk.setenv("HTTP_PROXY", endpoints.proxy.url)
    desk.both_send(call_at("proxy", None, path=f"{server}/api"))


@pytest.mark.parametrize("name", ["proxy", "tls_proxy"])
def test_a_proxy_url_overrides_the_environment_and_its_exemptions(desk, endpoints, name):
    desk.use(cluster={"proxy-url": getattr(endpoints, name).url.replace("//", "//a:b%40@")})
    desk.setenv("HTTPS_PROXY", endpoints.plain.url)
    desk.setenv("NO_PROXY", "*")
    login = {"proxy-authorization": "Basic YTpiQA=="}
    desk.both_send(tunnel("127.0.0.1", name, **login), call_at())


def test_only_the_proxy_needs_to_know_the_servers_name(desk, endpoints):
    server = f"https://api.cluster.test:{endpoints.first.port}"
    desk.use(cluster={"server": server, "proxy-url": endpoints.proxy.url})
    desk.both_send(tunnel("api.cluster.test"), call_at())


def test_a_proxy_that_refuses_is_named_without_its_password(desk, endpoints):
    proxy = endpoints.proxy.url
    desk.use(
        cluster={"server": "https://forbidden.test", "proxy-url": proxy.replace("//", "//a:pw@")}
    )
    assert "pw" not in desk.both_fail(f"through the proxy {proxy}: the proxy answered 403")


def test_a_proxy_url_of_no_known_kind_is_refused(desk, endpoints):
    desk.use(cluster={"proxy-url": f"ftp://127.0.0.1:{endpoints.proxy.port}"})
    desk.both_fail("proxy-url is not a URL")


def test_a_socks_proxy_is_refused_by_name(desk, endpoints):
    socks = f"socks5://127.0.0.1:{endpoints.proxy.port}"
    desk.use(cluster={"proxy-url": socks})
    desk.refuses("proxy-url is a SOCKS proxy")
    desk.use(cluster={"server": f"https://{ANY_ADDRESS}:{endpoints.first.port}"})
    desk.setenv("HTTPS_PROXY", socks)
    desk.refuses("HTTPS_PROXY is a SOCKS proxy")


@pytest.mark.parametrize(
    ("host", "exemptions", "exempt"),
    [
        ("localhost", "", True),
        ("[::1]", "", True),
        ("example.test", "Example.TEST", True),
        ("api.example.test", "example.test:443", True),
        ("api.example.test:6443", "example.test:443", False),
        ("myexample.test", "example.test", False),
        ("api.example.test", ".example.test", True),
        ("api.example.test", "*.example.test", True),
        ("example.test", ".example.test,*.example.test", False),
        ("example.test", "10.0.0.0/8,:443,example.test/8", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]", "fd00:0::1", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
    ],
)
def test_names_and_ipv6_addresses_are_exempted_as_in_go(host, exemptions, exempt):
    environment = {"HTTPS_PROXY": "proxy.test", "NO_PROXY": exemptions}
    assert (choose_proxy(URL(f"https://{host}"), "", environment) is None) == exempt
