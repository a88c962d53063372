"""The `ascend` section of the plugin's settings."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator
from pydantic_settings import NoDecode

from extender.runtime.settings import Names, Seconds, Section, split_names

Family = Literal["910A", "910B", "910C", "310P"]


def _error_codes(given: object) -> object:
    codes = given if isinstance(given, list | tuple) else split_names(str(given))
    return tuple(map(_error_code, codes))


def _error_code(code: object) -> str:
    """As npu-smi spells it. Helm reads an unquoted 0x80E01801 or 80E00209 as another number."""
    if not re.fullmatch(r"(0x)?[0-9a-f]{4,9}", str(code).strip().lower()):
        raise ValueError(f"{code!r} is no error code; write each in quotes, such as '80E01801'")
    return f"{int(str(code), 16):04X}"


class AscendSettings(Section):
    npu_smi: Path | None = None
    """The npu-smi executable. By default, the driver's usual places and then PATH."""

    dev_dir: Path = Path("/dev")
    """Where the plugin sees the host's davinci device nodes."""

    sys_root: Path = Path("/sys")
    """Where the plugin sees the host's /sys."""

    family: Annotated[Family, BeforeValidator(lambda name: str(name).strip().upper())] | None = None
    """Whose rules for valid sets apply. By default the chips' name decides."""

    whole_modules: bool = False
    """910C: offer no single chips, where the driver gives a container a module's both chips."""

    one_card: bool = False
    """310P: keep each pod on one card."""

    runtime: bool = True
    """Whether pods run under the Ascend Docker Runtime. If not, they get device nodes."""

    mounts: Names = ()
    """Host paths that every container gets read-only, such as the driver's libraries."""

    device_share: bool = False
    """Switch device sharing on, and withhold each chip until its switch has succeeded."""

    tolerate_warning: bool = False
    """Keep serving a chip whose health is Warning."""

    ignored_codes: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_error_codes)] = ()
    """Keep serving a chip whose error codes are all among these, such as "80E01805"."""

    tick: Seconds = 10.0
    """The time between looks at the chips."""

    timeout: Seconds = 30.0
    """A call of npu-smi is killed after this long."""
