"""Reads a gang's size from the object that states it."""

from http import HTTPStatus
from urllib.parse import quote

from extender.core.membership import Gang
from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.records.gangs import SIZE


async def read_gang_size(api: Api, gang: Gang) -> int | str:
    """For a gang whose pods state none: the size, or why there is none and what would settle it.

    The reason follows "gang NAME". An ApiError means that asking again may help.
    """
    namespace, name = (quote(part, safe="") for part in gang.key.split("/", 1))
    path = f"/apis/scheduling.x-k8s.io/v1alpha1/namespaces/{namespace}/podgroups/{name}"
    try:
        group = await api.call("GET", path)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return f"has no PodGroup; create it, or put {SIZE} on the pods"
        if error.status == HTTPStatus.FORBIDDEN:
            return (
                "has a PodGroup that fabricfit may not read; let it get "
                f"podgroups.scheduling.x-k8s.io, or put {SIZE} on the pods"
            )
        raise
    least = (group.get("spec") or {}).get("minMember")
    return max(1, least) if isinstance(least, int) else 1
