"""Regenerates extender/kubelet/*_pb2*. Run as: python -m tests.kubelet.generate"""

import importlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROTOS = sorted(path.relative_to(ROOT) for path in ROOT.glob("extender/kubelet/*.proto"))
IGNORE_ERRORS = "# mypy: ignore-errors\n"


def service_stubs(proto):
    """Types for a *_pb2_grpc module, for which protoc writes none."""
    module = importlib.import_module(f"extender.kubelet.{proto.stem}_pb2")
    lines = [
        "# Generated from the .proto file beside it. DO NOT EDIT!",
        "import grpc",
        f"from extender.kubelet import {proto.stem}_pb2 as _pb",
    ]
    for name, service in module.DESCRIPTOR.services_by_name.items():
        lines += ["", f"class {name}Stub:"]
        lines += ["    def __init__(self, channel: grpc.aio.Channel) -> None: ..."]
        for method in service.methods:
            kind = "UnaryStream" if method.server_streaming else "UnaryUnary"
            types = f"_pb.{method.input_type.name}, _pb.{method.output_type.name}"
            lines += [f"    {method.name}: grpc.aio.{kind}MultiCallable[{types}]"]
        lines += ["", f"class {name}Servicer: ...", ""]
        lines += [
            f"def add_{name}Servicer_to_server("
            f"servicer: {name}Servicer, server: grpc.aio.Server) -> None: ..."
        ]
    return "\n".join(lines) + "\n"


def generate(into):
    outputs = [f"--{kind}_out={into}" for kind in ("python", "pyi", "grpc_python")]
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *PROTOS]
    subprocess.run(command, cwd=ROOT, check=True)
    for proto in PROTOS:
        messages = into / proto.with_name(f"{proto.stem}_pb2.pyi")
        messages.write_text(IGNORE_ERRORS + messages.read_text())
        (into / proto.with_name(f"{proto.stem}_pb2_grpc.pyi")).write_text(service_stubs(proto))


if __name__ == "__main__":
    generate(ROOT)
