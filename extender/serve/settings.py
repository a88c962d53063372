"""Every setting of `fabricfit serve`."""

from ipaddress import ip_address
from typing import Self

from pydantic import Field, FilePath, model_validator

from extender.fabrics.composable.settings import ComposableSettings
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.runtime.logs import LogSettings
from extender.runtime.settings import Address, Listen, Section
from extender.scheduler.settings import SchedulerSettings


class TlsSettings(Section):
    cert_file: FilePath
    """The certificate for `listen`. It is read again when it changes."""
    key_file: FilePath
    """Its private key."""
    client_ca_file: FilePath
    """The authority that signs kube-scheduler's client certificate."""


class ServeSettings(SchedulerSettings):
    kubeconfig: FilePath | None = None
    """By default $KUBECONFIG, then ~/.kube/config, then the pod's service account."""
    listen: Listen = Address("127.0.0.1", 8888)
    """Where kube-scheduler calls. Anything but loopback needs `tls`."""
    read_only_listen: Listen | None = None
    """A second listener, with the probes, the metrics and the page but no verbs."""
    tls: TlsSettings | None = None
    log: LogSettings = Field(default_factory=LogSettings)
    nvlink: NvlinkSettings = Field(default_factory=NvlinkSettings)
    composable: ComposableSettings = Field(default_factory=ComposableSettings)

    @model_validator(mode="after")
    def _verbs_are_not_open_to_the_network(self) -> Self:
        if self.tls is None and not _is_loopback(self.listen.host):
            raise ValueError(
                f"listen: {self.listen} would let anybody on the network bind and evict pods; "
                "use 127.0.0.1, or set tls.cert_file, tls.key_file and tls.client_ca_file "
                "(read_only_listen serves probes and metrics to the network)"
            )
        return self


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
