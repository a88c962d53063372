"""A real `helm install`, and a way to run its pods' containers as processes of the lab.

Commands, arguments, variables and files are read back from the API server. Only what a container
runtime would provide differs: where the volumes are, the ports, and the service account's file.
"""

import base64
import re
import subprocess
import sys
from os import environ, pathsep
from pathlib import Path

import yaml

from deploy.chart import CHART, helm
from extender.lab import free_port
from extender.lab.binaries import binary, kubernetes_binary
from tests.deploy import policies

NAMESPACE = "fabricfit"

_MOUNTED = re.compile(r"(?<![\w./-])/(etc/fabricfit|var/lib|var/run|host)/")
_ADDRESS = re.compile(r"(?:0\.0\.0\.0|127\.0\.0\.1):(8888|8080|9610)\b")
_GROUPS = {"deployments": "apps", "statefulsets": "apps", "daemonsets": "apps"}
_DELEGATED = ("authentication", "authorization")


class Release:
    def __init__(self, lab):
        self.lab = lab
        self._pods = 0

    def __enter__(self):
        self.lab.add_namespace(NAMESPACE)
        return self

    def __exit__(self, *_):
        policies.lift(self.lab.api)

    def helm(self, *arguments, values=None):
        flags = ["--namespace", NAMESPACE]
        return helm(*arguments, *flags, values=values, kubeconfig=self.lab.kubeconfig)

    def install(self, values=None):
        """Or upgrade. Returns what Helm prints."""
        notes = self.helm("upgrade", "--install", "fabricfit", CHART, values=values)
        policies.settle(self.lab.api)
        return notes

    def shell(self, script, **variables):
        """Runs an example from the manual in the lab's folder, with the real helm and kubectl."""
        tools = kubernetes_binary("kubectl", "kubernetes-client"), binary("helm", "kubernetes-helm")
        path = pathsep.join([*(str(tool.parent) for tool in tools), environ["PATH"]])
        env = {"PATH": path, "HOME": self.lab.folder, "KUBECONFIG": self.lab.kubeconfig}
        result = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.lab.folder,
            env=env | variables,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        if re.search(r"\b(helm|apply) ", script):
            policies.settle(self.lab.api)
        return result

    def items(self, kind):
        group = _GROUPS.get(kind, "batch")
        return self.lab.api.items(f"/apis/{group}/v1/namespaces/{NAMESPACE}/{kind}")

    def pod(self, kind, node=None, host=None):
        """One pod of the only workload of this kind. `host` maps the node's paths to real ones."""
        (workload,) = self.items(kind)
        self._pods += 1
        template = workload["spec"].get("jobTemplate", workload)["spec"]["template"]
        return Pod(self.lab, f"p{self._pods}", template, node, host or {})

    def start_plugin(self, node, host=None):
        pod = self.pod("daemonsets", node, self.host_paths(node) | (host or {}))
        return pod.start("plugin")

    def host_paths(self, node):
        kubelet = self.lab.kubelets[node].folder
        return {f"/var/lib/kubelet/{n}": kubelet / n for n in ("device-plugins", "pod-resources")}

    def start_scheduler(self):
        """In the kubelet's order: the sidecar first."""
        pod = self.pod("deployments")
        return pod.start("extender"), pod.start("kube-scheduler")


class Pod:
    def __init__(self, lab, name, template, node, host):
        self._lab, self._host = lab, host
        self._root = lab.folder / name
        self._ports = {}
        spec = template["spec"] | ({"nodeName": node} if node else {})
        metadata = template["metadata"] | {"name": name, "namespace": NAMESPACE}
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self.spec = lab.api.create(manifest)["spec"]
        token = lab.api.token(spec["serviceAccountName"], NAMESPACE, pod=name)
        self._kubeconfig = lab.write_kubeconfig(token)

    def port(self, declared):
        return self._ports.setdefault(int(declared), free_port())

    def start(self, name):
        """Returns once the container's own probes pass."""
        container = self._container(name)
        command, env = self._prepare(container)
        probes = [self._url(v["httpGet"]) for k, v in container.items() if k.endswith("Probe")]
        return self._lab.run(
            name,
            command,
            env=env,
            url=probes[0].rpartition("/")[0],
            ready=lambda: all(map(self._lab.api.answers, probes)),
        )

    def run(self, name):
        command, env = self._prepare(self._container(name))
        return subprocess.run(command, env=environ | env, capture_output=True, text=True)

    def _container(self, name):
        containers = self.spec.get("initContainers", []) + self.spec["containers"]
        return next(each for each in containers if each["name"] == name)

    def _prepare(self, container):
        for mount in container.get("volumeMounts", []):
            self._mount(mount)
        program, *arguments = map(self._relocated, container["command"] + container["args"])
        env = {
            v["name"]: v.get("value", self.spec.get("nodeName")) for v in container.get("env", [])
        }
        if program != "kube-scheduler":
            env["KUBECONFIG"] = str(self._kubeconfig)
            return [Path(sys.executable).with_name(program), *arguments], env
        file = Path(arguments[0].removeprefix("--config="))
        config = yaml.safe_load(file.read_text())
        config["clientConnection"]["kubeconfig"] = str(self._kubeconfig)
        file.write_text(yaml.safe_dump(config))
        arguments += [f"--{who}-kubeconfig={self._kubeconfig}" for who in _DELEGATED]
        arguments += self._lab.plane.keys.serving_flags(self.port(10259))
        arguments += self._lab.plane.feature_flags
        return [kubernetes_binary(program), *arguments], env

    def _mount(self, mount):
        folder = Path(self._relocated(mount["mountPath"]))
        if not folder.is_relative_to(self._root) or folder.exists():
            return
        volume = next(each for each in self.spec["volumes"] if each["name"] == mount["name"])
        folder.parent.mkdir(parents=True, exist_ok=True)
        if on_host := volume.get("hostPath"):
            folder.symlink_to(self._host_folder(on_host))
            return
        folder.mkdir()
        for name, text in self._files(volume).items():
            (folder / name).write_text(text)

    def _host_folder(self, volume):
        if volume["type"] == "Directory" and volume["path"] != "/":
            return self._host[volume["path"]]
        made = self._lab.folder / f"host-{self.spec['nodeName']}{volume['path']}"
        made.mkdir(parents=True, exist_ok=True)
        return self._host.get(volume["path"], made)

    def _files(self, volume):
        objects = f"/api/v1/namespaces/{NAMESPACE}"
        if "secret" in volume:
            data = self._lab.api.get(f"{objects}/secrets/{volume['secret']['secretName']}")["data"]
            return {name: base64.b64decode(text).decode() for name, text in data.items()}
        data = self._lab.api.get(f"{objects}/configmaps/{volume['configMap']['name']}")["data"]
        return {name: self._relocated(text) for name, text in data.items()}

    def _relocated(self, text):
        text = _ADDRESS.sub(lambda found: f"127.0.0.1:{self.port(found[1])}", text)
        return _MOUNTED.sub(f"{self._root}/", text)

    def _url(self, probe):
        return f"{probe['scheme'].lower()}://127.0.0.1:{self.port(probe['port'])}{probe['path']}"
