"""Chooses the proxy for the API server by kubectl's rules, which are Go's and not Python's."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from extender.kube.kubeconfig import BadKubeconfig


def choose_proxy(server: URL, proxy_url: str, environment: Mapping[str, str]) -> URL | None:
    """A kubeconfig's proxy-url has no exemptions. The environment's has loopback and NO_PROXY."""
    if proxy_url:
        return _parse("proxy-url", proxy_url)

    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.lower(), "")

    name = f"{server.scheme.upper()}_PROXY"
    proxy, exemptions = variable(name), variable("NO_PROXY").lower().split(",")
    if not proxy or _is_loopback(server) or any(_exempts(e.strip(), server) for e in exemptions):
        return None
    return _parse(name, proxy if "://" in proxy else f"http://{proxy}")


def _parse(source: str, text: str) -> URL:
    """The errors leave the text out, since it may hold a password."""
    if text.lower().startswith("socks"):
        raise BadKubeconfig(
            f"{source} is a SOCKS proxy, which fabricfit cannot use "
            "(`kubectl proxy` can stand between them)"
        )
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise BadKubeconfig(f"{source} is not a URL such as http://proxy.example.com:3128")


def _address(host: str | None) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host or "")
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_loopback(server: URL) -> bool:
    address = _address(server.raw_host)
    return address.is_loopback if address else server.raw_host == "localhost"


def _exempts(entry: str, server: URL) -> bool:
    """An entry is *, a CIDR block, or an address or domain with an optional port."""
    host, address = server.raw_host or "", _address(server.raw_host)
    if entry == "*":
        return True
    if "/" in entry:
        with suppress(ValueError):
            return address is not None and address in ip_network(entry, strict=False)
        return False
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, port = entry.rpartition(":")
        if port not in ("", str(server.port)):
            return False
        entry = entry.strip("[]")
    if address or not entry:
        return address is not None and address == _address(entry)
    if entry.startswith((".", "*.")):  # Subdomains only.
        return host.endswith(entry.removeprefix("*"))
    return f".{host}".endswith(f".{entry}")
