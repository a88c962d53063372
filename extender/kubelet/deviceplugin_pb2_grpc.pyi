# Generated from the .proto file beside it. DO NOT EDIT!
import grpc
from extender.kubelet import deviceplugin_pb2 as _pb

class RegistrationStub:
    def __init__(self, channel: grpc.aio.Channel) -> None: ...
    Register: grpc.aio.UnaryUnaryMultiCallable[_pb.RegisterRequest, _pb.Empty]

class RegistrationServicer: ...

def add_RegistrationServicer_to_server(servicer: RegistrationServicer, server: grpc.aio.Server) -> None: ...

class DevicePluginStub:
    def __init__(self, channel: grpc.aio.Channel) -> None: ...
    GetDevicePluginOptions: grpc.aio.UnaryUnaryMultiCallable[_pb.Empty, _pb.DevicePluginOptions]
    ListAndWatch: grpc.aio.UnaryStreamMultiCallable[_pb.Empty, _pb.ListAndWatchResponse]
    GetPreferredAllocation: grpc.aio.UnaryUnaryMultiCallable[_pb.PreferredAllocationRequest, _pb.PreferredAllocationResponse]
    Allocate: grpc.aio.UnaryUnaryMultiCallable[_pb.AllocateRequest, _pb.AllocateResponse]
    PreStartContainer: grpc.aio.UnaryUnaryMultiCallable[_pb.PreStartContainerRequest, _pb.PreStartContainerResponse]

class DevicePluginServicer: ...

def add_DevicePluginServicer_to_server(servicer: DevicePluginServicer, server: grpc.aio.Server) -> None: ...
