# Generated from the .proto file beside it. DO NOT EDIT!
import grpc
from extender.kubelet import podresources_pb2 as _pb

class PodResourcesListerStub:
    def __init__(self, channel: grpc.aio.Channel) -> None: ...
    List: grpc.aio.UnaryUnaryMultiCallable[_pb.ListPodResourcesRequest, _pb.ListPodResourcesResponse]
    GetAllocatableResources: grpc.aio.UnaryUnaryMultiCallable[_pb.AllocatableResourcesRequest, _pb.AllocatableResourcesResponse]
    Get: grpc.aio.UnaryUnaryMultiCallable[_pb.GetPodResourcesRequest, _pb.GetPodResourcesResponse]

class PodResourcesListerServicer: ...

def add_PodResourcesListerServicer_to_server(servicer: PodResourcesListerServicer, server: grpc.aio.Server) -> None: ...
