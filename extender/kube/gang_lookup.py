"""Tells the ledger what other objects say of a gang: its size, and how many have succeeded."""

import math
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import quote

from cachetools import TTLCache

from extender.core.gangs.members import gang_members
from extender.core.holds import OwnerKind
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.kube.gang_sizes import read_gang_size
from extender.runtime.loops import repeat

_AGAIN_AFTER = 30.0


async def look_up_gang(api: Api, ledger: Ledger, key: str) -> None:
    """An ApiError means that asking again may help."""
    pods = [pod for pod in ledger.gangs.get(key, {}).values() if not pod.terminating]
    gangs = [pod.gang for pod in pods if pod.gang]
    if gangs and not any(gang.size or gang.problem for gang in gangs):
        sources = {gang.size_source: gang for gang in gangs if gang.size_source}
        sizes = [await read_gang_size(api, gang) for gang in sources.values() or gangs[:1]]
        problem = next((size for size in sizes if isinstance(size, str)), None)
        ledger.observe_gang(key, size=problem or sum(s for s in sizes if isinstance(s, int)))
    # Succeeded pods may have been deleted before this process saw them.
    members = gang_members(ledger, key, lambda _: True)
    if members.waiting and members.missing and all(gang.counts_succeeded for gang in gangs):
        jobs = {pod.owner: pod for pod in pods if pod.workload.kind == "Job"}
        ledger.observe_gang(key, completed=sum([await _succeeded(api, p) for p in jobs.values()]))


async def follow_gangs(api: Api, ledger: Ledger, is_wanted: Callable[[], bool]) -> None:
    """Look up each gang when it begins to wait and now and then after, until cancelled."""
    fresh: TTLCache[str, None] = TTLCache(math.inf, _AGAIN_AFTER)

    async def look_up_due() -> None:
        keys = (
            [key.name for key in ledger.groups if key.kind is OwnerKind.GANG] if is_wanted() else []
        )
        for key in keys:
            if key not in fresh:
                fresh[key] = None
                await look_up_gang(api, ledger, key)

    await repeat("reading gangs' sizes", look_up_due, every=1.0)


async def _succeeded(api: Api, pod: Pod) -> int:
    namespace, name = (quote(each, safe="") for each in (pod.namespace, pod.owner_name))
    try:
        job = await api.find(f"/apis/batch/v1/namespaces/{namespace}/jobs/{name}")
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return 0
    if job is None or job["metadata"]["uid"] != pod.owner:
        return 0
    status = job.get("status") or {}
    uncounted = (status.get("uncountedTerminatedPods") or {}).get("succeeded") or ()
    return int(status.get("succeeded", 0)) + len(uncounted)
