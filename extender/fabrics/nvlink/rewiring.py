"""Moves one node into a gang's partition, and back to where it was.

The node's record is stored before its instance is changed, and nothing is changed under a GPU pod.
"""

from collections.abc import Collection, Mapping

from extender.fabrics.nvlink.client import Controller, ControllerError
from extender.fabrics.nvlink.objects import ERROR
from extender.fabrics.nvlink.survey import Survey
from extender.fabrics.nvlink.tenancies import Lodger, Register, Tenancy
from extender.scheduler.state import Extender


class Failure(Exception):
    """The partition cannot be made as planned. `nodes` are the ones to blame, if any."""

    def __init__(self, message: str, nodes: Collection[str] = ()) -> None:
        super().__init__(message)
        self.nodes = nodes


class Rewirer:
    """It goes by the survey, so read the node's instance afresh first."""

    def __init__(
        self,
        extender: Extender,
        controller: Controller,
        survey: Survey,
        register: Register,
        request_timeout: float,
    ) -> None:
        self._extender, self._controller = extender, controller
        self._survey, self._register = survey, register
        self._request_timeout = request_timeout

    def is_at_home(self, lodger: Lodger) -> bool:
        return self._survey.wiring(lodger.instance).partitions == lodger.home

    def lag(self, lodger: Lodger, partition: str) -> str | None:
        """What a node has yet to do to be in the partition."""
        if self.is_at_home(lodger):
            return "the controller has not taken up the change"
        wiring = self._survey.wiring(lodger.instance)
        if wiring.partitions != dict.fromkeys(lodger.home, partition):
            raise Failure(f"somebody else rewired {lodger.node}", [lodger.node])
        lodger.sent = None
        if (row := wiring.unsettled) and row.status == ERROR:
            raise Failure(f"on {lodger.node}, {row.describe()}", [lodger.node])
        if row:
            return row.describe()
        return None if wiring.link else "the GPUs are not reported in one NVLink domain"

    async def move_in(self, tenancy: Tenancy, lodger: Lodger, partition: str) -> None:
        if self._runs_gpu_pods(lodger.node):
            raise Failure(f"a GPU pod was bound to {lodger.node} meanwhile")
        try:
            await self._send(tenancy, lodger, dict.fromkeys(lodger.home, partition))
        except ControllerError as error:
            if error.is_refusal:
                lodger.sent = None
                raise Failure(f"for {lodger.node}, {error}", [lodger.node]) from error
            raise

    async def move_out(self, tenancy: Tenancy, lodger: Lodger, *, overdue: bool) -> None:
        wiring = self._survey.wiring(lodger.instance)
        if tenancy.partition not in wiring.partitions.values():
            # Back at home, or wherever an operator has put it. Unless a change is yet to land.
            if wiring.unsettled:
                lodger.sent = None
            elif not self._awaits_change(lodger):
                await self._register.discharge(tenancy, lodger)
            return
        if overdue and self._runs_gpu_pods(lodger.node):
            self._report_unrestored(tenancy, lodger, "a GPU pod that bypassed fabricfit runs on it")
        try:
            await self._send(tenancy, lodger, lodger.home)
        except ControllerError as error:
            if error.is_refusal or overdue:
                self._report_unrestored(tenancy, lodger, str(error))
            raise

    def _report_unrestored(self, tenancy: Tenancy, lodger: Lodger, why: str) -> None:
        message = f"Cannot take the node out of {tenancy.name}, so it stays closed: {why}"
        self._extender.events.node(lodger.node, "NotRestored", message, warning=True)

    async def _send(self, tenancy: Tenancy, lodger: Lodger, partitions: Mapping[int, str]) -> None:
        """A repeat would start the change over, so one is sent only if the last came to nothing."""
        if self._awaits_change(lodger) or self._runs_gpu_pods(lodger.node):
            return
        lodger.sent, reached = self._extender.clock(), False
        try:
            await self._register.store(tenancy, lodger)
            if not self._runs_gpu_pods(lodger.node):
                reached = True
                await self._controller.rewire(lodger.instance, partitions)
        except ControllerError as error:
            reached = error.may_have_happened or error.is_refusal
            raise
        finally:
            lodger.sent = lodger.sent if reached else None

    def _runs_gpu_pods(self, node: str) -> bool:
        ledger = self._extender.ledger
        if account := ledger.accounts.get(node):
            return bool(account.claims or account.node.held)
        return any(claim.node == node for claim in ledger.claims.values())

    def _awaits_change(self, lodger: Lodger) -> bool:
        age = None if lodger.sent is None else self._extender.clock() - lodger.sent
        return age is not None and age < self._request_timeout
