"""Threaded gRPC on Unix sockets, which leaves a test's own event loop alone."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

from extender.kubelet.channels import CHANNEL_OPTIONS, unix_address


def dial(path: Path) -> Any:
    """A blocking channel. It is untyped because the generated stubs are typed for asyncio."""
    return grpc.insecure_channel(unix_address(path), options=CHANNEL_OPTIONS)


def serve(path: Path, add_servicer: Any, servicer: object) -> grpc.Server:
    server = grpc.server(ThreadPoolExecutor(16))
    add_servicer(servicer, server)
    server.add_insecure_port(unix_address(path))
    server.start()
    return server


def abandon(server: grpc.Server, path: Path) -> None:
    """Stops serving as a killed process does: the socket's file stays, and refuses callers."""
    server.stop(0).wait()
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))


def go_error(error: grpc.RpcError) -> str:
    """The error as the kubelet prints it."""
    code = error.code().name.title().replace("_", "")
    return f"rpc error: code = {code} desc = {error.details()}"
