"""A real etcd and kube-apiserver on loopback."""

import base64
import os
import secrets
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import httpx
import yaml

from extender.lab import binaries
from extender.lab.api import Api, Json
from extender.lab.errors import LabError
from extender.lab.keys import Keys
from extender.lab.processes import Process, ProcessGroup, free_port
from extender.lab.waiting import PATIENCE

GATES_VARIABLE = "FABRICFIT_LAB_FEATURE_GATES"
RUNTIME_CONFIG_VARIABLE = "FABRICFIT_LAB_RUNTIME_CONFIG"

_KEYS_PER_PAGE = 10_000  # The gateway refuses a reply of more than 4 MiB.
_DELETES_PER_TRANSACTION = 128  # etcd's limit.
# The API server writes these about itself, some of them only after it has become ready.
_OWN_KEYS = (
    b"/registry/masterleases/",
    b"/registry/leases/kube-system/apiserver-",
    b"/registry/configmaps/kube-system/extension-apiserver-authentication",
    b"/registry/configmaps/kube-system/kube-apiserver-",
    b"/registry/endpointslices/default/kubernetes",
    b"/registry/services/endpoints/default/kubernetes",
    b"/registry/ranges/",
)


class ControlPlane:
    """Starts on entering a `with` block, and leaves no process or file after it.

    `feature_gates` are for the API server and every component that is started on it.
    `runtime_config` turns API groups on or off. Both add to their environment variables.
    """

    def __init__(
        self,
        apiserver_flags: Sequence[str] = (),
        *,
        feature_gates: Mapping[str, bool] | None = None,
        runtime_config: Mapping[str, bool] | None = None,
    ) -> None:
        self.feature_gates = {**_switches(GATES_VARIABLE), **(feature_gates or {})}
        self.feature_flags = _flag("--feature-gates", self.feature_gates)
        groups = {**_switches(RUNTIME_CONFIG_VARIABLE), **(runtime_config or {})}
        self._apiserver_flags = [
            *self.feature_flags,
            *_flag("--runtime-config", groups),
            *apiserver_flags,
        ]
        self._cleanup = ExitStack()
        self.url = f"https://127.0.0.1:{free_port()}"
        self.admin_token = secrets.token_hex(16)

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def minor_version(self) -> int:
        """34 for Kubernetes 1.34."""
        return int(self.version.split(".")[1])

    def client(self, token: str) -> Api:
        """A client with somebody else's rights."""
        api = Api(self.url, token, self.keys.client_context())
        self._cleanup.callback(api.close)
        return api

    def write_kubeconfig(
        self, path: Path, token: str | None = None, url: str | None = None
    ) -> Path:
        """By default for the administrator, and straight to the API server."""
        authority = base64.b64encode(self.keys.certificate.read_bytes()).decode()
        cluster = {"server": url or self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token or self.admin_token}}],
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def keep_what_exists(self) -> None:
        """Spares the present objects from later wipes, for a fleet that is slow to build."""
        self._first_keys = self._stored_keys()

    def wipe(self) -> None:
        """Deletes every object created since the start.

        Doing so in etcd covers every kind at once and passes over finalizers and grace periods.
        Watchers see ordinary deletions.
        """
        added = [key for key in self._stored_keys() - self._first_keys if not _is_own(key)]
        for start in range(0, len(added), _DELETES_PER_TRANSACTION):
            batch = added[start : start + _DELETES_PER_TRANSACTION]
            self._ask_etcd("txn", {"success": [{"requestDeleteRange": {"key": k}} for k in batch]})
        self.api.forget_kinds()

    def _start(self) -> None:
        etcd, apiserver = binaries.binary("etcd"), binaries.kubernetes_binary("kube-apiserver")
        self.folder = Path(
            self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fabricfit-"))
        )
        self._group = ProcessGroup()
        self._cleanup.callback(self._group.close)
        self.keys = Keys(self.folder)
        self.api = self.client(self.admin_token)
        self.kubeconfig = self.write_kubeconfig(self.folder / "kubeconfig")
        self.etcd = self._run_etcd(etcd)
        self.apiserver = self._run_apiserver(apiserver)
        self.version: str = self.api.get("/version")["gitVersion"].removeprefix("v")
        self._etcd_client = self._cleanup.enter_context(
            httpx.Client(base_url=self.etcd.url, timeout=PATIENCE, trust_env=False)
        )
        self.keep_what_exists()

    def _run_etcd(self, program: Path) -> Process:
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        flags = [
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
            # A lone member still waits out one election.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]
        return self._run(program, flags, clients, [f"{clients}/health"])

    def _run_apiserver(self, program: Path) -> Process:
        tokens = self.folder / "tokens.csv"
        tokens.write_text(f"{self.admin_token},admin,admin,system:masters\n")
        flags = [
            *self.keys.serving_flags(httpx.URL(self.url).port or 443),
            f"--etcd-servers={self.etcd.url}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.keys.token_key}",
            f"--service-account-signing-key-file={self.keys.token_key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            # The reconciler refuses to advertise a loopback address.
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            # Both wait for controllers that do not run here: one for each namespace's default
            # account, the other for the removal of a new node's not-ready taint.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--allow-privileged",
            # Otherwise open watches hold up a stop for a minute.
            "--shutdown-watch-termination-grace-period=1s",
            *self._apiserver_flags,
        ]
        checks = [
            "/readyz",
            "/api/v1/namespaces/default/services/kubernetes",
            *(f"/api/v1/namespaces/kube-{name}" for name in ("system", "public", "node-lease")),
        ]
        return self._run(program, flags, self.url, checks)

    def _run(self, program: Path, flags: list[str], url: str, checks: list[str]) -> Process:
        process = Process(
            program.name,
            [program, *flags],
            group=self._group,
            folder=self.folder,
            ready=lambda: all(map(self.api.answers, checks)),
            url=url,
        )
        self._cleanup.callback(process.kill)
        process.start()
        return process

    def _stored_keys(self) -> set[str]:
        """In base64, as etcd's JSON gateway takes and gives them."""
        first, past = (base64.b64encode(key).decode() for key in (b"/registry/", b"/registry0"))
        keys: set[str] = set()
        query = {"key": first, "range_end": past, "keys_only": True, "limit": _KEYS_PER_PAGE}
        while True:
            reply = self._ask_etcd("range", query)
            keys.update(entry["key"] for entry in reply["kvs"])
            if not reply.get("more"):
                return keys
            query["key"] = reply["kvs"][-1]["key"]

    def _ask_etcd(self, verb: str, body: Json) -> Json:
        reply: Json = self._etcd_client.post(f"/v3/kv/{verb}", json=body).raise_for_status().json()
        return reply


def _is_own(key: str) -> bool:
    return base64.b64decode(key).startswith(_OWN_KEYS)


def _switches(variable: str) -> dict[str, bool]:
    """Reads a list such as "A=true,B=false"."""
    switches = {}
    for entry in filter(str.strip, os.environ.get(variable, "").split(",")):
        name, _, value = (part.strip() for part in entry.partition("="))
        if not name or value.lower() not in ("true", "false"):
            raise LabError(f"{variable} has {entry!r}; write each entry as NAME=true or NAME=false")
        switches[name] = value.lower() == "true"
    return switches


def _flag(flag: str, switches: Mapping[str, bool]) -> list[str]:
    entries = ",".join(f"{name}={str(on).lower()}" for name, on in switches.items())
    return [f"{flag}={entries}"] if entries else []
