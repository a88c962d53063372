"""The settings of NVLink logical partitions."""

from typing import Self

from pydantic import Field, FilePath, HttpUrl, model_validator

from extender.runtime.settings import Seconds, Section

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class NvlinkSettings(Section):
    url: HttpUrl | None = None
    """The infra controller, such as https://nico.example.com. With none, this part is off."""
    org: str = ""
    """The organisation whose tenant has the instances."""
    site: str = ""
    """The site's id."""
    api_name: str = "nico"
    """The last part of the API's base path; older releases use carbide."""
    token_file: FilePath | None = None
    """A file with the bearer token. It is read for every request, so the token may rotate."""
    ca_file: FilePath | None = None
    """The authority that signed the controller's certificate, if it is not a public one."""
    node_label: str = ""
    """The label of an instance that has its node's name. By default the instance's name has."""
    fast_poll: Seconds = 2.0
    """How often the instances that are changing are read."""
    slow_poll: Seconds = 30.0
    """How often the whole site is read."""
    request_timeout: Seconds = 60.0
    """How long one request may take. The controller waits up to 50 s for a write."""
    deadline: Seconds = 1200.0
    """How long a change may take before it is reported, and undone if it is ours."""
    gang_partitions: bool = False
    """Give a gang a logical partition of its own if it asks."""
    cluster: str = Field(default="", pattern="^[a-z0-9-]{0,40}$")
    """Marks the partitions that this cluster makes. No two clusters of a tenant may share it."""
    rest: Seconds = 3600.0
    """How long a node that failed to attach is left out of new partitions."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needed = ["url", "org", "site", "token_file"]
        if self.gang_partitions:
            needed.append("cluster")
        missing = [name for name in needed if not getattr(self, name)]
        if missing and (self.gang_partitions or missing != needed):
            raise ValueError(f"the infra controller also needs {', '.join(missing)}")
        if self.url and self.url.scheme != "https" and self.url.host not in _LOOPBACK:
            raise ValueError(f"url: {self.url} would send the token in the clear; use https")
        return self
