"""Cancels the part of a request that has not arrived, and leaves the rest alone.

Lowering a size lets the operator choose what goes, and it knows nothing of pods. It takes
attaching resources and annotated Online ones before any other, but one with no state yet last of
all. So the size is lowered only when every resource that should go is ahead of all that must stay.
"""

from extender.core.ledger import Ledger
from extender.fabrics.composable.client import CohdiClient
from extender.fabrics.composable.device_health import device_of
from extender.fabrics.composable.objects import DELETING, DETACHING, Request, Resource


async def cancel_the_rest(ledger: Ledger, client: CohdiClient, request: Request) -> str | None:
    """Ends the request's growth, or says why that is not safe yet."""
    resources = await client.resources_of(request)
    counted = [each for each in resources if each.state not in (DETACHING, DELETING)]
    going = [each for each in counted if not each.is_settled]
    staying = len(counted) - len(going)
    if staying >= request.size:
        await client.resize(request, request.size, None)
        return None
    taken_up = {each.name for each in resources if each.state}
    if staying and not taken_up >= {*request.planned, *(each.name for each in going)}:
        return "CoHDI's operator has not taken up every GPU that it planned; is it running?"
    if any(_is_in_use(ledger, each) for each in going):
        return "a pod holds a GPU that is marked for removal"
    for resource in going:
        if not resource.unwanted:
            # It may come Online before the operator acts.
            await client.condemn(resource)
    await (client.resize(request, staying, None) if staying else client.withdraw(request))
    return None


def _is_in_use(ledger: Ledger, resource: Resource) -> bool:
    info = ledger.node_infos.get(resource.node)
    if info is None:
        return False
    return bool(info.used & info.layout.mask([device_of(info.layout, resource)]))
