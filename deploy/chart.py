"""Runs Helm on the chart."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml

from extender.lab.api import Json
from extender.lab.binaries import binary

ROOT = Path(__file__).parents[1]
CHART = ROOT / "deploy/helm/fabricfit"
KUBERNETES = "v1.36.4"
"""The release that the plain manifests are for."""


class HelmError(Exception):
    pass


def helm(*arguments: str | Path, values: Json | None = None, kubeconfig: Path | None = None) -> str:
    """It sees no cluster but the kubeconfig's, and none of the caller's Helm settings."""
    with tempfile.TemporaryDirectory() as home:
        result = subprocess.run(
            [binary("helm", "kubernetes-helm"), *arguments, *(["--values=-"] if values else [])],
            input=json.dumps(values),
            env={"HOME": home, "KUBECONFIG": str(kubeconfig or os.devnull)},
            capture_output=True,
            text=True,
        )
    if result.returncode:
        raise HelmError(result.stderr or result.stdout)
    return result.stdout


def render(
    values: Json | None = None,
    *,
    release: str = "fabricfit",
    namespace: str = "fabricfit",
    kubernetes: str = KUBERNETES,
    apis: Sequence[str] = (),
    chart: Path = CHART,
) -> list[Json]:
    """`apis` are those that the cluster serves beyond Helm's own list."""
    flags = [f"--namespace={namespace}", f"--kube-version={kubernetes}"]
    flags += [f"--api-versions={api}" for api in apis]
    text = helm("template", release, chart, *flags, values=values)
    return [document for document in yaml.safe_load_all(text) if document]
