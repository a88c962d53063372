import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest
from typer.testing import CliRunner

from extender.cli.main import build_app
from extender.kubelet import podresources_pb2_grpc as rpc
from tests.doubles.hgx import HgxDouble

CONTAINERD = """\
version = 3
[plugins."io.containerd.cri.v1.runtime".containerd]
  default_runtime_name = "nvidia"
"""


class Node(rpc.PodResourcesListerServicer):
    def __init__(self, folder, kubelet_dir, stack, monkeypatch):
        self.folder, self._stack, self._monkeypatch = folder, stack, monkeypatch
        self.kubelet = kubelet_dir
        self.settings = {"state_dir": str(folder / "state"), "kubelet_dir": str(self.kubelet)}
        self.registration = self.serve("device-plugins/kubelet.sock")
        self.has_get = True
        self.server = grpc.server(stack.enter_context(ThreadPoolExecutor(1)))
        rpc.add_PodResourcesListerServicer_to_server(self, self.server)
        self.server.add_insecure_port(f"unix:{kubelet_dir}/pod-resources/kubelet.sock")
        self.server.start()
        stack.callback(lambda: self.server.stop(None).wait())

    def Get(self, request, context):  # noqa: N802
        absent = f"pod {request.pod_name} in namespace {request.pod_namespace} not found"
        refusal = absent if self.has_get else "PodResources API Get method disabled"
        context.abort(grpc.StatusCode.UNKNOWN, refusal)

    def serve(self, name):
        (self.kubelet / name).parent.mkdir(parents=True, exist_ok=True)
        server = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(str(self.kubelet / name))
        server.listen()
        return server

    def with_hgx(self, backend="fabric-manager", **options):
        self.hgx = hgx = HgxDouble(self.folder / "hgx", **options)
        hgx.host.write("/etc/containerd/config.toml", CONTAINERD)
        self._monkeypatch.setenv("NVML_DOUBLE", str(hgx.nvml.folder))
        sections = {"fabric_manager": hgx.fabric_manager_settings(), "nvml": hgx.nvml_settings()}
        self.settings |= {"backend": backend, **sections}
        return hgx

    def doctor(self, *flags):
        config = self.folder / "settings.json"
        config.write_text(json.dumps(self.settings))
        arguments = ["doctor", "--config", str(config), *map(str, flags)]
        return CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False)

    def findings(self, *flags):
        """The checks that did not pass, by name."""
        result = self.doctor("--output", "json", *flags)
        report = json.loads(result.stdout)
        found = [check for check in report["checks"] if check["outcome"] != "ok"]
        assert all(check["remedy"] for check in found)
        healthy = all(check["outcome"] == "warning" for check in found)
        assert (report["ok"], result.exit_code) == (healthy, 0 if healthy else 1)
        return {c["name"]: f"{c['outcome']}: {c['detail']}; {c['remedy']}" for c in found}


@pytest.fixture
def node(tmp_path, kubelet_dir, monkeypatch):
    with ExitStack() as stack:
        yield Node(tmp_path, kubelet_dir, stack, monkeypatch)
