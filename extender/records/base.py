"""What all records share: their keys, their versioning and how they are read."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Self

import orjson
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from extender.runtime.errors import clipped, describe

VERSION = 1
LARGEST_RECORD = 128 << 10
MOST_DEVICES = 64
MOST_ENTRIES = 4 * MOST_DEVICES  # In a list of holds, restrictions, held pods or withheld chips.

Json = dict[str, Any]
DeviceId = Annotated[str, StringConstraints(min_length=1, max_length=128, strip_whitespace=True)]
# What is read must be fit to write again: orjson stops at 64 bits, and datetime at the year 9999.
Whole = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Moment = Annotated[
    AwareDatetime,
    Field(ge=datetime(1, 1, 1, tzinfo=UTC), le=datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)),
]


class BadRecord(ValueError):
    """An annotation cannot be trusted. The message names it and says why."""


class Part(BaseModel):
    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, populate_by_name=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, given: Any) -> Any:
        if isinstance(given, dict) and None in given.values():
            return {key: value for key, value in given.items() if value is not None}
        return given


class Record(Part):
    """The value of one annotation. Unknown keys are ignored; a later version is refused."""

    KEY: ClassVar[str]

    version: int = VERSION

    @classmethod
    def find(cls, annotations: Mapping[str, str]) -> Self | None:
        text = annotations.get(cls.KEY)
        return None if text is None else cls.parse(text)

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > LARGEST_RECORD:
            raise BadRecord(f"{cls.KEY} is larger than {LARGEST_RECORD >> 10} KiB; shorten it")
        try:
            document = orjson.loads(text.removeprefix("\ufeff"))
        except orjson.JSONDecodeError as error:
            raise BadRecord(f"{cls.KEY} is not JSON ({error}); correct or remove it") from error
        return cls.from_document(document)

    @classmethod
    def from_document(cls, document: object) -> Self:
        if not isinstance(document, dict):
            raise BadRecord(f"{cls.KEY} is not a JSON object; correct or remove it")
        if "version" not in document:
            raise BadRecord(f'{cls.KEY} has no version; add "version": {VERSION}')
        if (version := document["version"]) not in (VERSION, str(VERSION)):
            raise BadRecord(
                f"{cls.KEY} has version {clipped(str(version), 20)}, but this fabricfit reads "
                f"version {VERSION}; upgrade fabricfit or correct the record"
            )
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise BadRecord(f"{cls.KEY} is invalid ({describe(error)}); correct it") from error

    def dump(self) -> str:
        body = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        return orjson.dumps({"version": self.version, **body}).decode()


def read_time(text: str | None) -> float | None:
    """An API timestamp as seconds since the epoch."""
    return datetime.fromisoformat(text).timestamp() if text else None


def write_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def read_version(metadata: Mapping[str, Any]) -> int:
    """An object's resourceVersion, which grows with every write; 0 if it has none."""
    text = str(metadata.get("resourceVersion", ""))
    return int(text) if text.isdecimal() else 0
