"""The `ascend` section of the plugin's settings."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from extender.runtime.settings import Names, Seconds, Section

Family = Literal["910A", "910B", "910C", "310P"]


class AscendSettings(Section):
    npu_smi: Path | None = None
    """The npu-smi executable. By default, the driver's usual places and then PATH."""

    dev_dir: Path = Path("/dev")
    """Where the plugin sees the host's davinci device nodes."""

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

    tick: Seconds = 10.0
    """The time between looks at the chips."""

    timeout: Seconds = 30.0
    """A call of npu-smi is killed after this long."""
