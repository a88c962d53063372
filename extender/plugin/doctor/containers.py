"""What plain containers need: NVML, and a way to be given their GPUs."""

import time
from collections.abc import Collection, Iterator
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from extender.plugin.backends.nvidia import cdi
from extender.plugin.backends.nvidia.container_runtime import (
    MANAGEMENT_KIND,
    engine_config,
    needs_nvidia_runtime,
)
from extender.plugin.backends.nvidia.containers import Injector
from extender.plugin.backends.nvidia.driver import Driver
from extender.plugin.backends.nvidia.extras import FEATURES, IMEX_CHANNEL, is_loaded
from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.installation import (
    DRIVER_READY,
    USE_THE_OPERATOR,
    find_device_nodes,
    find_installation,
    find_nvml,
)
from extender.plugin.backends.nvidia.libnvml import Reading
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from extender.plugin.doctor.checks import (
    Check,
    can_create_in,
    failed,
    failed_because,
    failed_with,
    passed,
    warned,
)

_DEFAULT_RUNTIME_KEYS = ("default_runtime_name", "default_runtime", "default-runtime")


async def check_containers(
    settings: NvidiaSettings, scratch_cdi_dir: Path, *, may_be_empty: bool
) -> list[Check]:
    async with aclosing(Driver(settings, time.time, hold=False)) as driver:
        try:
            await driver.poll([])
            library = Host(settings.host_root).on_host(find_nvml(settings).path)
            features = list(_check_features(settings))
        except Problem as problem:
            return [] if may_be_empty else [failed_with("NVML", problem)]
    injection = await _check_injection(settings, scratch_cdi_dir, driver.gpus.values())
    if injection.outcome == "failed" and not settings.verify_injection:
        injection = replace(injection, outcome="warning")
    runtime = _check_runtime(settings) if injection.outcome == "ok" else ()
    nvml = passed("NVML", f"{library} answers")
    return [nvml, *_check_operator(settings), injection, *runtime, *features]


async def _check_injection(
    settings: NvidiaSettings, scratch_cdi_dir: Path, gpus: Collection[Reading]
) -> Check:
    """The plugin's own test, which here runs also where the plugin is not given the host's /."""
    changes = {"host_root": Host(settings.host_root).root, "verify_injection": True}
    if settings.generates_cdi_spec:
        if not can_create_in(settings.cdi_dir):
            remedy = "run as root, or correct cdi_dir"
            return failed("CDI", f"cannot write to {settings.cdi_dir}", remedy)
        changes["cdi_dir"] = scratch_cdi_dir
    name = "CDI" if settings.injection == "cdi" else "injection"
    try:
        faults = await Injector(settings.model_copy(update=changes), time.time).prepare(gpus)
    except Problem as problem:
        return failed_with("injection", problem)
    if faults:
        return failed_because(name, f"{min(faults)}: {faults[min(faults)]}")
    if settings.generates_cdi_spec:
        return passed(name, f"{settings.nvidia_ctk} defines every GPU as {settings.cdi_kind}=UUID")
    if settings.injection == "cdi":
        return passed(name, f"every GPU is defined as {settings.cdi_kind}=UUID")
    return passed(name, f"nothing in the host's files rules out injection: {settings.injection}")


def _check_operator(settings: NvidiaSettings) -> Iterator[Check]:
    if settings.gpu_operator:
        yield passed("GPU Operator", "its validator has found the driver ready")
    elif Host(settings.host_root).has(DRIVER_READY):
        detail = "it manages this node, and the plugin would hold the driver through its upgrades"
        yield warned("GPU Operator", detail, USE_THE_OPERATOR)


def _check_runtime(settings: NvidiaSettings) -> Iterator[Check]:
    """What the files suggest but do not prove, and so closes no node."""
    name, host = "container runtime", Host(settings.host_root)
    engine = engine_config(host)
    if not engine.files:
        yield warned(
            name,
            f"no configuration of containerd, CRI-O or Docker is under {host.root}",
            "set host_root if that is not the host's /, or else try nvidia-smi in a GPU pod",
        )
    elif needs_nvidia_runtime(settings):
        default = next(filter(None, map(engine.get, _DEFAULT_RUNTIME_KEYS)), "runc")
        if cdi.definitions(cdi.readable_folder(host, settings.cdi_dir), MANAGEMENT_KIND):
            detail = "the GPU Operator uses CDI here, so pods probably start without their GPUs"
            yield warned(name, detail, f"{USE_THE_OPERATOR}, and leave injection at its default")
        elif "nvidia" not in default and settings.injection == "device-nodes":
            detail = f"its default is {default}, which gives a pod none of the driver's libraries"
            yield warned(name, detail, "add their folder to extra.mounts, or use injection: cdi")
        elif "nvidia" not in default:
            yield warned(
                name,
                f"its default is {default}, so a pod that names no runtime class gets no GPU",
                "give GPU pods runtimeClassName: nvidia, or use injection: cdi",
            )
    elif (
        settings.injection == "cdi"
        and engine.get("version") == "2"
        and not engine.get("enable_cdi")
    ):
        yield warned(
            name,
            f"{engine.files[0]} lacks enable_cdi, without which containerd 1.7 ignores CDI devices",
            "add enable_cdi = true and restart containerd, unless that is release 2.0 or later",
        )


def _check_features(settings: NvidiaSettings) -> Iterator[Check]:
    """What the host is set up for, and NVIDIA's plugin may have given to containers."""
    for feature in () if settings.gpu_operator else FEATURES:
        if is_loaded(settings, feature) and getattr(settings, feature.setting) is None:
            yield warned(
                feature.setting,
                f"{feature.module} is loaded, but containers would not get its device nodes",
                f"set {feature.setting} to true, or to false if they need none",
            )
    channels = find_device_nodes(settings, find_installation(settings), f"{IMEX_CHANNEL}*")
    if channels and "imex_channels" not in settings.model_fields_set:
        yield warned(
            "IMEX",
            f"the host has {min(channels)}, but containers would get no IMEX channel",
            "set imex_channels, to [] if pods claim a ComputeDomain or stay within one node",
        )
