"""Settings come from flags, then FABRICFIT_* variables, then a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    SettingsConfigDict,
    SettingsError,
)

from extender.core.units import parse_duration
from extender.runtime.errors import UserError, describe, suggestion
from extender.runtime.files import read_mapping


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: object) -> Address:
    host, colon, port = str(value).strip().rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 1 << 16):
        raise ValueError(f"{value!r} is not an address; write HOST:PORT, such as 127.0.0.1:8888")
    return Address(host.strip("[]") or "0.0.0.0", int(port))


def split_names(text: str) -> list[str]:
    return [name for part in text.strip("[] ").split(",") if (name := part.strip("\"' "))]


def _names(value: object) -> object:
    return split_names(value) if isinstance(value, str) else value


Listen = Annotated[Address, NoDecode, PlainValidator(_address), PlainSerializer(str)]
Seconds = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]
"""A positive duration, written like 90s or 1h30m."""
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_names)]
"""A list, or in a variable, names separated by commas."""
Numbers = Annotated[tuple[int, ...], NoDecode, BeforeValidator(_names)]


class Section(BaseModel):
    """A group of settings. Its variables are named FABRICFIT_SECTION__SETTING."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_choices(cls, given: Any) -> Any:
        if given is None:
            return {}
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                hint = suggestion(str(key), list(cls.model_fields))
                raise ValueError(f"there is no setting {key!r}; {hint}")
        return given


SectionT = TypeVar("SectionT", bound=Section)


def load_settings(model: type[SectionT], file: Path | None, **flags: Any) -> SectionT:
    """Flags that are None were not given."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        layers = [read_mapping(file) if file else {}, _variables(model), given]
        return model.model_validate(_merged(layers))
    except ValidationError as error:
        raise UserError(f"bad setting: {describe(error)}") from error
    except SettingsError as error:
        raise UserError(f"bad FABRICFIT_* variable: {error}; write its value as JSON") from error


def _variables(model: type[Section]) -> dict[str, Any]:
    config = SettingsConfigDict(
        env_prefix="FABRICFIT_", env_nested_delimiter="__", env_ignore_empty=True
    )
    with_variables = type(model.__name__, (model, BaseSettings), {"model_config": config})
    return EnvSettingsSource(with_variables)()


def _merged(layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _merged([merged[key], value]) if nested else value
    return merged
