"""What CoHDI's operator needs in order to detach a GPU."""

from urllib.parse import quote

from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.plugin.doctor.checks import Check, failed, passed
from extender.plugin.settings import PluginSettings

DAEMON_SETS = ("nvidia-device-plugin-daemonset", "nvidia-dcgm")
"""It restarts these two by name. If one is missing, a GPU stays in Detaching for good."""


def check_handles(settings: PluginSettings) -> Check:
    if settings.backend == "nvml" and settings.nvml.composable:
        return passed("composable", "the plugin holds no GPU open between polls")
    return failed(
        "composable",
        "with these settings the plugin would keep GPUs from being detached",
        "use the nvml backend, and set nvml.composable",
    )


async def check_daemon_sets(api: Api, namespace: str) -> list[Check]:
    return [await _check_daemon_set(api, namespace, name) for name in DAEMON_SETS]


async def _check_daemon_set(api: Api, namespace: str, name: str) -> Check:
    path = f"/apis/apps/v1/namespaces/{quote(namespace, safe='')}/daemonsets/{name}"
    try:
        found = await api.find(path)
    except ApiError as error:
        remedy = f"give --kubeconfig a file that may get daemonsets in {namespace}"
        return failed("DaemonSet", f"cannot read {namespace}/{name}: {error}", remedy)
    if found:
        return passed("DaemonSet", f"{namespace}/{name} exists")
    return failed(
        "DaemonSet",
        f"{namespace}/{name} does not exist, so no GPU would finish detaching",
        "create it with a node selector that matches nothing, or give --gpu-operator-namespace",
    )
