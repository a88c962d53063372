"""Reads kubeconfig files and chooses a context, by kubectl's rules.

The Python client's loader is not used because its rules differ: of several files it takes the
last one's context, it ignores impersonation, and it goes on when an exec plugin fails.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    AliasChoices,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from extender.runtime.errors import describe

T = TypeVar("T")


class BadKubeconfig(ValueError):
    """The message names the file or the field, and never holds a secret."""


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    return os.path.normpath(Path(info.context or "", path)) if path else ""


FileName = Annotated[str, AfterValidator(_beside_the_file)]


class Section(BaseModel):
    """As in kubectl, unknown keys are ignored and null means absent."""

    model_config = ConfigDict(frozen=True, alias_generator=lambda name: name.replace("_", "-"))

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class Extension(Section):
    name: str = ""
    extension: Any = None


class Cluster(Section):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: FileName = ""
    certificate_authority_data: Base64Bytes = b""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()

    def authority(self) -> bytes:
        """The certificates to trust, in PEM. Without any, the system's are trusted."""
        file, data = self.certificate_authority, self.certificate_authority_data
        return file_or_data("certificate-authority", file, data)


class Variable(Section):
    name: str = ""
    value: str = ""


class Exec(Section):
    api_version: str = Field("", alias="apiVersion")
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: str = Field("", alias="interactiveMode")

    @field_validator("command")
    @classmethod
    def _locate(cls, command: str, info: ValidationInfo) -> str:
        """A bare name is left for a search of PATH."""
        return _beside_the_file(command, info) if os.sep in command else command


class AuthProvider(Section):
    name: str = ""
    config: dict[str, str | None] = {}


class User(Section):
    client_certificate: FileName = ""
    client_certificate_data: Base64Bytes = b""
    client_key: FileName = ""
    client_key_data: Base64Bytes = b""
    token: str = ""
    token_file: FileName = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, list[str]] = {}

    def key_pair(self) -> bytes:
        """The client certificate and its key in PEM, or nothing if there is no certificate."""
        file, data = self.client_certificate, self.client_certificate_data
        if not (certificate := file_or_data("client-certificate", file, data)):
            return b""
        if not (key := file_or_data("client-key", self.client_key, self.client_key_data)):
            raise BadKubeconfig("there is a client-certificate but no client-key")
        return certificate + b"\n" + key


class Context(Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(Section, Generic[T]):
    name: str = ""
    body: T | None = Field(None, validation_alias=AliasChoices("cluster", "user", "context"))


class _File(Section):
    api_version: Literal["v1", ""] = Field("", alias="apiVersion")
    kind: Literal["Config", ""] = ""
    current_context: str = ""
    clusters: tuple[_Named[Cluster], ...] = ()
    users: tuple[_Named[User], ...] = ()
    contexts: tuple[_Named[Context], ...] = ()

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        for kind in ("clusters", "users", "contexts"):
            seen = set()
            for entry in getattr(self, kind):
                if entry.name in seen:
                    raise ValueError(f"two {kind} are named {entry.name!r}")
                seen.add(entry.name)
        return self


class _Loader(yaml.CSafeLoader):
    """Leaves dates as text. Being libyaml, it quotes no line, and so no token, in its errors."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@dataclass(frozen=True)
class Choice:
    """A context, with what it refers to. `name` is empty for a pod's service account."""

    name: str
    cluster: Cluster
    user: User
    namespace: str


def choose(paths: Sequence[Path], wanted: str | None) -> Choice | None:
    """The wanted context, else the current one if there is any.

    The first file to set current-context or to define a name wins. Missing files are skipped.
    """
    files = [file for path in paths if (file := _read(path))]
    name = wanted or next((file.current_context for file in files if file.current_context), "")
    if not name:
        return None
    context = _first("context", name, [each for file in files for each in file.contexts])
    cluster = _first("cluster", context.cluster, [each for file in files for each in file.clusters])
    user = User()
    if context.user:
        user = _first("user", context.user, [each for file in files for each in file.users])
    return Choice(name, cluster, user, context.namespace)


def file_or_data(key: str, file: str, data: bytes = b"") -> bytes:
    if file and data:
        raise BadKubeconfig(f"both {key} and {key}-data are set")
    try:
        return Path(file).read_bytes() if file else data
    except OSError as error:
        raise BadKubeconfig(f"cannot read the {key} {file}: {error.strerror}") from error


def _first(kind: str, name: str, entries: Sequence[_Named[T]]) -> T:
    body = next((entry.body for entry in entries if entry.name == name), None)
    if body is None:
        raise BadKubeconfig(f"there is no {kind} named {name!r}")
    return body


def _read(path: Path) -> _File | None:
    try:
        with path.open("rb") as stream:
            document = next(yaml.load_all(stream, _Loader), None)
        return _File.model_validate(document or {}, context=path.absolute().parent)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadKubeconfig(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        raise BadKubeconfig(f"{path} is invalid ({describe(error, values=False)})") from error
    except (yaml.YAMLError, ValueError) as error:
        raise BadKubeconfig(f"{path} is not YAML ({error})") from error
