"""PCI addresses, which every tool spells differently."""

import re

_ADDRESS = re.compile(
    r"(?:pci[:@_=-]?)?(?:0x)?(?:([0-9a-f]{1,8})[:_-])?([0-9a-f]{1,2})[:_-]([0-9a-f]{1,2})[._]([0-7])"
)


def normalise_pci(text: str) -> str | None:
    """The address as sysfs writes it (0000:3b:00.0), or None if this is not one."""
    match = _ADDRESS.fullmatch("".join(text.lower().split()))
    if match is None:
        return None
    domain, bus, device, function = (int(part or "0", 16) for part in match.groups())
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"
