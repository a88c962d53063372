"""Gives kubectl and fabricfit the same files and environment, and compares what they send."""

import asyncio
import base64
import json
import subprocess

import pytest
import yaml

from extender.kube.api import connect
from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError
from extender.lab.binaries import kubernetes_binary
from extender.runtime.errors import UserError

V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"


def embedded(file):
    return base64.b64encode(file.read_bytes()).decode()


def exec_credential(version=V1, **status):
    return json.dumps({"kind": "ExecCredential", "apiVersion": version, "status": status})


def call_at(place="first", token="t", **more):
    bearer = {"authorization": f"Bearer {token}"} if token else {}
    return {"at": place, "path": "/api", **bearer, **more}


class Desk:
    def __init__(self, endpoints, folder, monkeypatch):
        self.endpoints, self.folder, self.setenv = endpoints, folder, monkeypatch.setenv
        self._kubectl = kubernetes_binary("kubectl", "kubernetes-client")

    def config(self, name="a", *, cluster=None, user=None, context=None):
        """A token for the first server, unless told otherwise. A value of None drops a key."""
        cluster = {
            "server": self.endpoints.first.url,
            "certificate-authority": str(self.endpoints.authority.file),
            **(cluster or {}),
        }
        context = {"cluster": name, "user": name, **(context or {})}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": "t"} if user is None else user}],
            "contexts": [{"name": name, "context": context}],
        }

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = yaml.safe_dump(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def use(self, **parts):
        return self.write("home/.kube/config", self.config(**parts))

    def plugin(self, script, name="plugin", **fields):
        """A user whose exec plugin is this shell script."""
        path = self.write(name, f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return {
            "exec": {"apiVersion": V1, "interactiveMode": "Never", "command": str(path)} | fields
        }

    def kubectl(self, *arguments, **flags):
        command = [self._kubectl, *arguments, *(f"--{k}={v}" for k, v in flags.items())]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def by_kubectl(self, **flags):
        """The requests of a successful run, or else None."""
        self.endpoints.calls.clear()
        done = self.kubectl("get", "--raw", "/api", **flags)
        return None if done.returncode else list(self.endpoints.calls)

    def by_fabricfit(self, credentials=None, kubeconfig=None, context=None):
        async def call():
            chosen = credentials or Credentials(kubeconfig and self.folder / kubeconfig, context)
            async with connect(chosen, timeout=60) as api:
                await api.call("GET", "/api")

        self.endpoints.calls.clear()
        asyncio.run(call())
        return list(self.endpoints.calls)

    def both_send(self, *calls, **flags):
        assert self.by_kubectl(**flags) == list(calls)
        assert self.by_fabricfit(**flags) == list(calls)

    def both_fail(self, naming, **flags):
        assert self.by_kubectl(**flags) is None
        return self.refuses(naming, **flags)

    def refuses(self, naming, **flags):
        """Returns the message. No request may have reached an API server."""
        with pytest.raises((UserError, ApiError), match=naming) as caught:
            self.by_fabricfit(**flags)
        assert [call for call in self.endpoints.calls if "path" in call] == []
        return str(caught.value)
