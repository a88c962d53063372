"""Keeps the GPUs' CDI spec up to date, which under the GPU Operator is the device plugin's job.

The host's own nvidia-ctk works out what a container needs, so containers get the same libraries,
hooks and device nodes as with NVIDIA's plugin.
"""

import asyncio
import json
import logging
import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from extender.plugin.backends.nvidia import cdi
from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.installation import Installation
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from extender.runtime.errors import clipped
from extender.runtime.files import Stamp, stamp
from extender.runtime.loops import Clock

log = logging.getLogger(__name__)

_RETRY = 30.0
_LONGEST_COMPLAINT = 160


def spec_path(settings: NvidiaSettings) -> Path:
    """As NVIDIA's plugin names it, so that each plugin replaces the spec that the other left."""
    return settings.cdi_dir / f"{settings.cdi_kind.replace('/', '-')}.json"


class CdiGenerator:
    def __init__(self, settings: NvidiaSettings, nvidia_ctk: Path, clock: Clock) -> None:
        self._settings, self._nvidia_ctk, self._clock = settings, nvidia_ctk, clock
        self._host = Host(settings.host_root)
        self._tried: tuple[Hashable, Stamp, Stamp] | None = None
        self._retry_at = 0.0
        self.problem: Problem | None = None
        """Why the last attempt failed. The spec from before it is left in place."""

    async def refresh(
        self, driver: Installation, uuids: Sequence[str], state: Hashable, *, faulty: bool
    ) -> bool:
        """Generate if `state` has changed, or now and then while the spec is `faulty`.

        Returns whether it tried.
        """
        program, *stamps = await asyncio.to_thread(self._files)
        due = (faulty or self.problem) and self._clock() >= self._retry_at
        if (state, *stamps) == self._tried and not due:
            return False
        try:
            spec = await self._generate(program, driver, uuids)
            await asyncio.to_thread(cdi.write_spec, spec_path(self._settings), spec)
            log.info("CDI spec generated", extra={"gpus": len(uuids)})
            self.problem = None
        except Problem as problem:
            log.warning("%s", problem)
            self.problem = problem
        self._tried = state, stamps[0], stamp(spec_path(self._settings))
        self._retry_at = self._clock() + _RETRY
        return True

    def _files(self) -> tuple[Path, Stamp, Stamp]:
        # The operator installs a script under the plain name, which works only on the host.
        real = self._host.path(f"{self._nvidia_ctk}.real")
        program = real if stamp(real) else self._host.path(self._nvidia_ctk)
        return program, stamp(program), stamp(spec_path(self._settings))

    async def _generate(
        self, program: Path, driver: Installation, uuids: Sequence[str]
    ) -> dict[str, Any]:
        vendor, _, device_class = self._settings.cdi_kind.partition("/")
        hook = self._nvidia_ctk.with_name("nvidia-cdi-hook")
        output = await self._run(
            program,
            "--format=json",
            "--mode=nvml",
            "--device-name-strategy=uuid",
            f"--vendor={vendor}",
            f"--class={device_class}",
            f"--driver-root={self._host.path(driver.driver_root)}",
            f"--dev-root={self._host.path(driver.dev_root)}",
            f"--nvidia-cdi-hook-path={hook if self._host.has(hook) else self._nvidia_ctk}",
            # One lost GPU would fail the whole run. Older releases would refuse this as a flag.
            NVIDIA_CTK_CDI_GENERATE_DEVICE_IDS=",".join(uuids),
        )
        try:
            spec: dict[str, Any] = json.loads(output, object_hook=self._with_hosts_path)
            spec["devices"] = [device for device in spec["devices"] if device["name"] != "all"]
        except (ValueError, KeyError, TypeError):
            cause = f"{self._nvidia_ctk} printed no CDI spec"
            raise Problem(cause, "check that nvidia_ctk names NVIDIA's nvidia-ctk") from None
        return spec

    def _with_hosts_path(self, entry: dict[str, Any]) -> dict[str, Any]:
        if "hostPath" in entry:
            entry["hostPath"] = self._host.on_host(entry["hostPath"])
        return entry

    async def _run(self, program: Path, *flags: str, **variables: str) -> bytes:
        pipe, timeout = asyncio.subprocess.PIPE, self._settings.call_timeout
        try:
            process = await asyncio.create_subprocess_exec(
                program,
                "cdi",
                "generate",
                *flags,
                stdout=pipe,
                stderr=pipe,
                env=os.environ | variables,
            )
        except OSError as error:
            raise Problem(
                f"cannot run the host's {self._nvidia_ctk} ({error.strerror})",
                "wait for the container toolkit to be installed, or correct nvidia_ctk",
            ) from None
        try:
            output, errors = await asyncio.wait_for(process.communicate(), timeout)
        except TimeoutError:
            raise Problem(
                f"nvidia-ctk did not answer within {timeout:g} s",
                "check the node's syslog, and raise call_timeout if it is only slow",
            ) from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            last = errors.decode(errors="replace").strip().rpartition("\n")[2]
            causes = last.rpartition("msg=")[2].strip('"').split(": ")  # The root cause is last.
            complaint = clipped(": ".join(causes[-2:]), _LONGEST_COMPLAINT)
            cause = f"nvidia-ctk cannot generate the CDI spec ({complaint})"
            raise Problem(cause, "check that nvidia-smi works with this driver")
        return output
