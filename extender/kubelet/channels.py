"""gRPC connections over the Unix sockets in a kubelet's root folder."""

from pathlib import Path

import grpc

CHANNEL_OPTIONS = (
    # The default is the percent-encoded path, which strict HTTP/2 servers refuse.
    ("grpc.default_authority", "localhost"),
    # Channels to one path otherwise share their backoff, so a fresh one would fail at once
    # because an older one had.
    ("grpc.use_local_subchannel_pool", 1),
)


def unix_address(socket: Path) -> str:
    """The name by which gRPC dials or serves this socket."""
    return f"unix:{socket}"


def open_channel(socket: Path) -> grpc.aio.Channel:
    """A channel with no memory of earlier failures. Open one per attempt, with `async with`."""
    return grpc.aio.insecure_channel(unix_address(socket), options=CHANNEL_OPTIONS)
