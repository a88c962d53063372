"""Reads a Hopper GPU's module id from its strap pins, with no driver. No register is written.

The offsets and the models are those of NVIDIA's gpu-admin-tools.
"""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.sysfs import read_line

_MODELS = {"2324", "2328", "2329", "232c", "2330", "2335", "2336", "2337", "2338", "2339"}
_PIN_REGISTERS = (0x21224, 0x21244, 0x21248)
_PIN_BIT = 14
_INVERTED_PINS = 0b100
_MAPPED = 0x30000
_REMEDY = "name a map in module_map instead"


def read_module(folder: Path, model: str) -> int:
    """`folder` is the GPU's own in sysfs. No guest may be using the GPU."""
    if model not in _MODELS:
        raise Problem(f"{folder.name} (device {model}) is not a Hopper SXM GPU", _REMEDY)
    try:
        with (
            _awake(folder),
            (folder / "resource0").open("rb") as bar,
            mmap.mmap(bar.fileno(), _MAPPED, prot=mmap.PROT_READ) as memory,
            memoryview(memory).cast("I") as registers,  # They must be read 32 bits at a time.
        ):
            words = [registers[offset // 4] for offset in _PIN_REGISTERS]
    except (OSError, ValueError) as error:
        cause = f"cannot map the registers of {folder.name} ({error})"
        raise Problem(cause, f"it takes root and a kernel without lockdown; {_REMEDY}") from error
    # All ones from a sleeping GPU, or an 0xbad... error word, would decode to a plausible id.
    if any(word == 0xFFFFFFFF or word >> 20 == 0xBAD for word in words):
        raise Problem(f"the registers of {folder.name} do not answer", _REMEDY)
    pins = sum((word >> _PIN_BIT & 1) << place for place, word in enumerate(words))
    return (pins ^ _INVERTED_PINS) + 1


@contextmanager
def _awake(folder: Path) -> Iterator[None]:
    """vfio-pci puts an idle GPU to sleep."""
    control = folder / "power/control"
    asleep = read_line(control) == "auto"
    if asleep:
        control.write_text("on")
    try:
        yield
    finally:
        if asleep:
            control.write_text("auto")
