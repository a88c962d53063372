"""Finds the API server as kubectl does, and keeps our credentials for it fresh."""

import base64
import math
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO
from urllib.parse import quote

import orjson
from yarl import URL

from extender.kube.exec_plugin import run_plugin
from extender.kube.kubeconfig import (
    AuthProvider,
    BadKubeconfig,
    Choice,
    Cluster,
    User,
    choose,
    file_or_data,
)
from extender.kube.proxies import choose_proxy
from extender.runtime.errors import UserError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_TOKEN_FILE_PERIOD = 30.0  # The kubelet replaces a token many minutes before it expires.


@dataclass(frozen=True)
class _Identity:
    authorization: str = ""
    key_pair: bytes = b""
    expires: float = math.inf


class Credentials:
    """From the named kubeconfig, else $KUBECONFIG, else ~/.kube/config, else the pod's account.

    The constructor, `renew` and `reload` may block, and raise UserError. The server never changes.
    """

    def __init__(self, kubeconfig: Path | None = None, context: str | None = None) -> None:
        listed = filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))
        self._named = [kubeconfig] if kubeconfig else list(map(Path, listed))
        self._files = self._named or [Path(os.environ.get("HOME", ""), ".kube", "config")]
        self._source = os.pathsep.join(map(str, self._files))
        self._tls_made_from: object = None
        with self._refusing():
            choice = choose(self._files, context) or self._service_account()
            url = _server_url(choice.cluster.server)
            self.server = str(url).rstrip("/")
            self.proxy = choose_proxy(url, choice.cluster.proxy_url, os.environ)
            self._use(choice)

    @property
    def target(self) -> str:
        """Where calls go and as whom, for a person to read."""
        name, user = self._choice.name, self._choice.user.as_user
        origin = f"context {name}" if name else "this pod's service account"
        return f"{origin} ({self.server}{f', as {user}' if user else ''})"

    def namespace(self) -> str:
        """The one that kubectl uses when -n is not given."""
        if self._choice.namespace or not _in_pod():
            return self._choice.namespace or "default"
        with suppress(OSError):
            own = os.environ.get("POD_NAMESPACE") or (SERVICE_ACCOUNT / "namespace").read_text()
            return own.strip()
        return "default"

    def renew(self) -> None:
        """Gets a new token or certificate. It is due once the time has passed `expires`."""
        with self._refusing():
            self._use(self._choice)

    def reload(self) -> None:
        """Reads the files again, and keeps to our context even if the current one has changed."""
        with self._refusing():
            choice = self._choice
            if choice.name:
                choice = choose(self._files, choice.name) or choice
            if choice.cluster.server != self._choice.cluster.server:
                raise BadKubeconfig(f"context {choice.name!r} no longer leads to {self.server}")
            self._use(choice)

    def _use(self, choice: Choice) -> None:
        cluster, secure = choice.cluster, self.server.startswith("https:")
        headers = _impersonation(choice.user)
        # Like kubectl, send no secret over plain HTTP, which is how `kubectl proxy` is reached.
        identity = _identify(choice.user, cluster) if secure else _Identity()
        if identity.authorization:
            headers.append(("Authorization", identity.authorization))
        for name, value in headers:
            if not value.isprintable():
                raise BadKubeconfig(f"the {name} header would hold a line break or the like")
        # Connections are pooled by TLS context, so an unchanged one is kept.
        made_from = cluster.authority(), cluster.insecure_skip_tls_verify, identity.key_pair
        if made_from != self._tls_made_from:
            self.tls, self._tls_made_from = _tls(*made_from), made_from
        self._choice, self.headers, self.expires = choice, headers, identity.expires
        self.server_name = cluster.tls_server_name or None

    def _service_account(self) -> Choice:
        if self._named or not _in_pod():
            exists = any(path.exists() for path in self._files)
            raise BadKubeconfig(
                "current-context is not set and there is no --context"
                if exists
                else "there is no such file"
            )
        self._source = "the pod's service account"
        host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
        cluster = {
            "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
        }
        user = {"tokenFile": str(SERVICE_ACCOUNT / "token")}
        return Choice("", Cluster.model_validate(cluster), User.model_validate(user), "")

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except BadKubeconfig as error:
            raise UserError(
                f"cannot load credentials from {self._source}: {' '.join(str(error).split())}; "
                "correct that, or name a working file with --kubeconfig"
            ) from error


def _in_pod() -> bool:
    has_address = all(os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return has_address and (SERVICE_ACCOUNT / "token").exists()


def _server_url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and not (url.user or url.query_string):
            return url.with_fragment(None)
    raise BadKubeconfig("the cluster's server is not a plain URL such as https://example.com:6443")


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-Group", group) for group in user.as_groups]
    if user.as_uid:
        headers.append(("Impersonate-Uid", user.as_uid))
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if headers and not user.as_user:
        raise BadKubeconfig("as-uid, as-groups and as-user-extra need a user in `as`")
    return [("Impersonate-User", user.as_user), *headers] if user.as_user else []


def _identify(user: User, cluster: Cluster) -> _Identity:
    """A token, password or certificate in the file comes before a plugin, which then never runs."""
    key_pair = user.key_pair()
    if (user.token or user.token_file) and (user.username or user.password):
        raise BadKubeconfig("the user has both a token and a username or password")
    if user.auth_provider and user.exec:
        raise BadKubeconfig("the user has both exec and auth-provider")
    if user.token_file:
        return _Identity(f"Bearer {_token(user)}", key_pair, time.time() + _TOKEN_FILE_PERIOD)
    if user.token:
        return _Identity(f"Bearer {user.token}", key_pair)
    if user.username:
        secret = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        return _Identity(f"Basic {secret}", key_pair)
    if user.auth_provider:
        return _Identity(f"Bearer {_id_token(user.auth_provider)}", key_pair)
    if key_pair:
        return _Identity(key_pair=key_pair)
    if not user.exec:
        raise BadKubeconfig("the context has no user with a token, certificate or exec plugin")
    issued = run_plugin(user.exec, cluster)
    return _Identity(
        f"Bearer {issued.token}" if issued.token else "",
        f"{issued.certificate}\n{issued.key}".encode() if issued.key else b"",
        issued.expires.timestamp() if issued.expires else math.inf,
    )


def _token(user: User) -> str:
    """`token` stands in for a tokenFile that is missing or empty."""
    try:
        if token := file_or_data("tokenFile", user.token_file).decode(errors="replace").strip():
            return token
        raise BadKubeconfig(f"the tokenFile {user.token_file} is empty")
    except BadKubeconfig:
        if user.token:
            return user.token
        raise


def _id_token(provider: AuthProvider) -> str:
    """Renewal is left to kubectl: it spends the refresh token, and must store the next one."""
    if provider.name != "oidc":
        raise BadKubeconfig(f"kubectl has replaced auth-provider {provider.name!r} by exec plugins")
    token = provider.config.get("id-token") or ""
    with suppress(ValueError, LookupError, TypeError):
        if orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"] > time.time():
            return token
    raise BadKubeconfig(
        "the id-token of auth-provider oidc is missing or has expired (`kubectl version` renews it)"
    )


def _tls(authority: bytes, insecure: bool, key_pair: bytes) -> ssl.SSLContext:
    if authority and insecure:
        raise BadKubeconfig(
            "the cluster has both insecure-skip-tls-verify and a certificate-authority"
        )
    try:
        context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    except ssl.SSLError as error:
        raise BadKubeconfig("the certificate-authority is not a certificate in PEM") from error
    # Verify as Go does. From Python 3.13 the default is strict, and so refuses the certificates
    # of older EKS clusters, which lack key identifiers.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if key_pair:
        _present(context, key_pair)
    return context


def _present(context: ssl.SSLContext, key_pair: bytes) -> None:
    try:
        with _private_file() as (file, path):
            file.write(key_pair)
            context.load_cert_chain(path, password="")
    except OSError as error:
        raise BadKubeconfig(
            f"the client certificate and key are not a matching, unencrypted PEM pair ({error})"
        ) from error


@contextmanager
def _private_file() -> Iterator[tuple[IO[bytes], str]]:
    """The ssl module reads keys only from files. On Linux this one needs no writable disk."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("client-key"), "wb", buffering=0) as memory:
            yield memory, f"/proc/self/fd/{memory.fileno()}"
    else:
        with NamedTemporaryFile(buffering=0) as file:
            yield file, file.name
