"""Writes settings.md from the settings' own definitions: python -m docs.settings_page"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from extender.core.units import format_duration, parse_duration
from extender.plugin.settings import PluginSettings
from extender.runtime.settings import Address, Section
from extender.serve.settings import ServeSettings

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

Settings come from flags, then variables, then the YAML or JSON file named by `--config`. A dotted
name is a nested key in the file. Its variable is in capitals with two underscores for the dot, so
`log.level` is `FABRICFIT_LOG__LEVEL`. In a variable, separate a list's items with commas. Write
durations like `90s`, `15m` or `1h30m`. A wrong name or value stops start-up and says what to write.

`make settings` generates this page.
"""


def _default(field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if field.default_factory or value in (None, "", (), {}):
        return ""
    if any(getattr(each, "func", None) is parse_duration for each in field.metadata):
        value = format_duration(value) if value >= 1 else f"{value:g}s"
    if isinstance(value, bool):
        value = json.dumps(value)
    if isinstance(value, tuple | frozenset) and not isinstance(value, Address):
        value = ", ".join(map(str, sorted(value) if isinstance(value, frozenset) else value))
    return f"`{value}`"


def _section(field: FieldInfo) -> type[Section] | None:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, Section)), None)


def _rows(model: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if section := _section(field):
            yield from _rows(section, f"{prefix}{name}.")
            continue
        if not field.description:
            raise ValueError(f"the setting {prefix}{name} needs a docstring")
        meaning = " ".join(field.description.split()).replace("|", r"\|")
        if get_origin(field.annotation) is Literal:
            meaning += f" One of {', '.join(f'`{each}`' for each in get_args(field.annotation))}."
        yield f"| `{prefix}{name}` | {_default(field)} | {meaning} |"


def render() -> str:
    lines = [INTRODUCTION]
    for command, model in {"serve": ServeSettings, "plugin": PluginSettings}.items():
        lines += [f"## `fabricfit {command}`\n", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [*_rows(model), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
