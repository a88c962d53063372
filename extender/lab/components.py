"""The programs that one experiment runs on a control plane, and the cleaning up after them."""

import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import yaml

from extender.lab import binaries, topologies
from extender.lab.api import Json
from extender.lab.cluster import Cluster
from extender.lab.controlplane import ControlPlane
from extender.lab.credentials import Credentials, OneToken
from extender.lab.processes import Process, ProcessGroup, free_port
from extender.lab.proxy import FaultProxy

FABRICFIT = (sys.executable, "-m", "extender")
ConfigEdit = Callable[[Json], object]


def shipped_scheduler_config() -> Json:
    in_wheel = Path(__file__).with_name("scheduler-config.yaml")
    in_checkout = Path(__file__).parents[2] / "config" / in_wheel.name
    config: Json = yaml.safe_load((in_wheel if in_wheel.exists() else in_checkout).read_text())
    return config


def _under_host_name(name: str) -> list[str]:
    """Starts a command in a UTS namespace of its own, as a pod has. It needs no root."""
    rename = (
        "import os, socket, sys; "
        "socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
    )
    return ["unshare", "--user", "--map-root-user", "--uts", sys.executable, "-c", rename, name]


class Components(Cluster):
    """Leaving its `with` block kills what it started and wipes the control plane.

    Starters return once the component is ready, unless given `wait=False`. `via` sends the
    component's API requests through a fault proxy.
    """

    def __init__(self, plane: ControlPlane, credentials: Credentials | None = None) -> None:
        super().__init__(plane.api)
        self.plane = plane
        self.kubeconfig = plane.kubeconfig
        self.credentials = credentials or OneToken(plane.admin_token)
        self.processes: list[Process] = []
        self.cleanup = ExitStack()
        self.cleanup.callback(plane.wipe)
        self.folder = Path(
            self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="", dir=plane.folder))
        )
        self._group = ProcessGroup()
        self.cleanup.callback(self._group.close)
        self._schedulers: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def proxy(self) -> FaultProxy:
        proxy = FaultProxy(self.plane.url, self.plane.keys)
        self.cleanup.callback(proxy.close)
        return proxy

    def write_kubeconfig(self, token: str | None = None, via: FaultProxy | None = None) -> Path:
        path = self._new_file("kubeconfig")
        return self.plane.write_kubeconfig(path, token, via.url if via else None)

    def run(
        self, name: str, command: Sequence[str | Path], *, wait: bool = True, **options: Any
    ) -> Process:
        """Starts any program. The options are those of `Process`."""
        name = self._new_file(name, ".log").stem
        process = Process(name, command, group=self._group, folder=self.folder, **options)
        self.processes.append(process)
        self.cleanup.callback(process.kill)
        process.start(wait=wait)
        return process

    def start_fabricfit(
        self, settings: Json | None = None, *, edit: ConfigEdit | None = None, **options: Any
    ) -> tuple[Process, Process]:
        """The extender and its scheduler. The options are those of `start_extender`."""
        extender = self.start_extender(settings, wait=False, **options)
        scheduler = self.start_scheduler(extender, edit=edit, wait=False)
        extender.wait_ready()
        scheduler.wait_ready()
        return extender, scheduler

    def start_extender(
        self,
        settings: Json | None = None,
        *,
        port: int | None = None,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        via: FaultProxy | None = None,
        wait: bool = True,
    ) -> Process:
        """`fabricfit serve`, with the settings in its --config file."""
        address = f"127.0.0.1:{port or free_port()}"
        kubeconfig = self.write_kubeconfig(self.credentials.extender(), via)
        command = [*FABRICFIT, "serve", "--listen", address, "--kubeconfig", str(kubeconfig)]
        if settings:
            command += ["--config", str(self._write_yaml("settings", settings))]
        return self.run(
            "extender",
            [*command, *flags],
            env=env,
            url=f"http://{address}",
            ready=lambda: self.api.answers(f"http://{address}/readyz"),
            wait=wait,
        )

    def start_scheduler(
        self,
        extender: Process | str,
        *,
        edit: ConfigEdit | None = None,
        flags: Sequence[str] = (),
        via: FaultProxy | None = None,
        host_name: str | None = None,
        wait: bool = True,
    ) -> Process:
        """kube-scheduler with the shipped configuration, which `edit` may change in place.

        It signs its lease with the host's name, so each of two replicas needs a `host_name`.
        """
        config = shipped_scheduler_config()
        for entry in config["extenders"]:
            entry["urlPrefix"] = extender if isinstance(extender, str) else extender.url
        kubeconfig = self.write_kubeconfig(self.credentials.scheduler(), via)
        launcher = _under_host_name(host_name) if host_name else []
        return self._start_scheduler(
            "scheduler", config, kubeconfig, edit, flags, wait=wait, launcher=launcher
        )

    def start_stock_scheduler(
        self, *, edit: ConfigEdit | None = None, flags: Sequence[str] = (), wait: bool = True
    ) -> Process:
        """kube-scheduler as clusters come with it, for pods of "default-scheduler"."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {},
        }
        return self._start_scheduler(
            "stock-scheduler", config, self.kubeconfig, edit, flags, wait=wait
        )

    def start_controllers(self, *controllers: str, flags: Sequence[str] = ()) -> Process:
        """kube-controller-manager with only these, such as "deployment" and "replicaset"."""
        own = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false"]
        own += [f"--controllers={','.join(controllers)}", "--kube-api-qps=500"]
        # Given no folder for volume plugins, it creates one under /usr.
        own += [f"--flex-volume-plugin-dir={self.folder / 'volume-plugins'}"]
        return self._start_component("kube-controller-manager", "controllers", [*own, *flags])

    def start_plugin(
        self,
        node: str,
        kubelet_dir: Path,
        topology: Json | None = None,
        *,
        backend: str = "file",
        settings: Json | None = None,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        via: FaultProxy | None = None,
        **options: Any,
    ) -> Process:
        """`fabricfit plugin`, with the settings in FABRICFIT_* variables."""
        kubeconfig = self.write_kubeconfig(self.credentials.plugin(node), via)
        command = [*FABRICFIT, "plugin", "--backend", backend, "--node-name", node]
        command += ["--kubelet-dir", str(kubelet_dir), "--kubeconfig", str(kubeconfig)]
        if backend == "file":
            self.topology_file(node).write_text(json.dumps(topology or topologies.h100()))
            command += ["--topology", str(self.topology_file(node))]
        settings = {"state_dir": str(self.folder / f"state-{node}"), **(settings or {})}
        variables = {
            f"FABRICFIT_{key.upper()}": value if isinstance(value, str) else json.dumps(value)
            for key, value in settings.items()
        }
        env = variables | dict(env or {})
        return self.run(f"plugin-{node}", [*command, *flags], env=env, **options)

    def topology_file(self, node: str) -> Path:
        return self.folder / f"topology-{node}.json"

    def log_tails(self, lines: int = 30) -> dict[str, str]:
        """The end of every component's log, by name."""
        logs = [*sorted(self.folder.glob("*.log")), self.plane.apiserver.log_file]
        return {
            log.stem: "\n".join(log.read_text(errors="replace").splitlines()[-lines:])
            for log in logs
        }

    def _start_scheduler(
        self,
        name: str,
        config: Json,
        kubeconfig: Path,
        edit: ConfigEdit | None,
        flags: Sequence[str],
        **options: Any,
    ) -> Process:
        config["clientConnection"]["kubeconfig"] = str(kubeconfig)
        if edit:
            edit(config)
        flags = [f"--config={self._write_yaml(name, config)}", *flags]
        election = config["leaderElection"]
        if not election["leaderElect"]:
            return self._start_component("kube-scheduler", name, flags, **options)
        lease = "/apis/coordination.k8s.io/v1/namespaces/{resourceNamespace}/leases/{resourceName}"
        lease = lease.format_map(election)

        def drop_abandoned_lease() -> None:
            if not any(scheduler.running for scheduler in self._schedulers):
                self.api.delete(lease)

        scheduler = self._start_component(
            "kube-scheduler",
            name,
            flags,
            prepare=drop_abandoned_lease,
            also_ready=lambda: self.api.find(lease),
            **options,
        )
        self._schedulers.append(scheduler)
        return scheduler

    def _start_component(
        self,
        program: str,
        name: str,
        flags: Sequence[str],
        also_ready: Callable[[], object] = lambda: True,
        launcher: Sequence[str] = (),
        **options: Any,
    ) -> Process:
        port = free_port()
        url = f"https://127.0.0.1:{port}"
        command = [
            *launcher,
            str(binaries.kubernetes_binary(program)),
            *self.plane.keys.serving_flags(port),
            *self.plane.feature_flags,
            "--authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics",
            *flags,
        ]

        def ready() -> object:
            return self.api.answers(f"{url}/healthz") and also_ready()

        return self.run(name, command, url=url, ready=ready, **options)

    def _write_yaml(self, name: str, document: Json) -> Path:
        path = self._new_file(name, ".yaml")
        path.write_text(yaml.safe_dump(document))
        return path

    def _new_file(self, name: str, suffix: str = "") -> Path:
        path, number = self.folder / f"{name}{suffix}", 1
        while path.exists():
            number += 1
            path = self.folder / f"{name}-{number}{suffix}"
        return path
