"""Runs a kubeconfig's exec credential plugin, such as `aws eks get-token`, as kubectl does."""

import base64
import os
import shutil
import subprocess

import orjson
from pydantic import AwareDatetime, Field, ValidationError

from extender.kube.kubeconfig import BadKubeconfig, Cluster, Exec, Section
from extender.records.base import Json
from extender.runtime.errors import describe

_GROUP = "client.authentication.k8s.io"
_DEFAULT_MODES = {f"{_GROUP}/v1": "", f"{_GROUP}/v1beta1": "IfAvailable"}


class Issued(Section):
    token: str = ""
    certificate: str = Field("", alias="clientCertificateData")
    key: str = Field("", alias="clientKeyData")
    expires: AwareDatetime | None = Field(None, alias="expirationTimestamp")


class _Reply(Section):
    api_version: str = Field(alias="apiVersion")
    status: Issued


def run_plugin(plugin: Exec, cluster: Cluster) -> Issued:
    """It shares our standard error and has no time limit, since it may ask a person to log in."""
    try:
        return _read_reply(plugin, _run(plugin, cluster))
    except (OSError, ValueError) as error:
        raise BadKubeconfig(f"the exec plugin {plugin.command!r} failed: {error}") from error


def _run(plugin: Exec, cluster: Cluster) -> bytes:
    interactive = _is_interactive(plugin)
    # The search uses our PATH, not one that the plugin's own `env` sets.
    if not (program := shutil.which(plugin.command)):
        raise ValueError(f"there is no such program. {plugin.install_hint}".rstrip(". \n"))
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    variables = {each.name: each.value for each in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = orjson.dumps(
        request, None, orjson.OPT_NON_STR_KEYS
    ).decode()
    done = subprocess.run(
        [program, *plugin.args],
        env=os.environ | variables,
        stdin=None if interactive else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    if done.returncode:
        raise ValueError(f"it exited with status {done.returncode}")
    return done.stdout


def _is_interactive(plugin: Exec) -> bool:
    if plugin.api_version not in _DEFAULT_MODES:
        raise ValueError(f"its apiVersion must be {' or '.join(_DEFAULT_MODES)}")
    mode = plugin.interactive_mode or _DEFAULT_MODES[plugin.api_version]
    if mode not in ("Never", "IfAvailable", "Always"):
        raise ValueError("its interactiveMode must be Never, IfAvailable or Always")
    if mode == "Always" and not os.isatty(0):
        raise ValueError("its interactiveMode is Always, but standard input is not a terminal")
    return mode != "Never" and os.isatty(0)


def _cluster_info(cluster: Cluster) -> Json:
    fields = cluster.model_dump(
        by_alias=True,
        exclude_defaults=True,
        exclude={"certificate_authority", "certificate_authority_data", "extensions"},
    )
    if authority := cluster.authority():
        fields["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {each.name: each.extension for each in cluster.extensions}
    return {**fields, "config": extensions.get(f"{_GROUP}/exec")}


def _read_reply(plugin: Exec, output: bytes) -> Issued:
    try:
        reply = _Reply.model_validate_json(output)
    except ValidationError as error:
        raise ValueError(
            f"it printed no ExecCredential ({describe(error, values=False)})"
        ) from None
    issued = reply.status
    if reply.api_version != plugin.api_version:
        raise ValueError(f"it answered with {reply.api_version}, not {plugin.api_version}")
    if bool(issued.certificate) != bool(issued.key) or not (issued.token or issued.key):
        raise ValueError("it must give a token, or a certificate together with its key")
    return issued
