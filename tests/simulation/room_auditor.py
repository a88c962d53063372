"""Checks what is held and who is evicted, from what is stored. It reads no ledger."""

from tests.plugin.virtual import clock
from tests.simulation.apiserver import is_finished, is_terminating, name_of, node_of, uid_of
from tests.simulation.auditor import record_of
from tests.simulation.rules import GANG_SIZE, gang_of, may_run_on, priority_of, selects_node

_LATE = 120.0  # A request can land this long after the hold that it was sent for has ended.


class RoomAuditor:
    def __init__(self, world):
        self._world, self._api, self._fail = world, world.api, world.journal.fail
        self._pods = {}  # All that there have been, by the key of a hold for them.
        self._nodes = {}  # The latest version of each, even if it is deleted.
        self._held = {}  # When each hold was last seen, by its node, purpose and key.
        self._first_members = {}  # Of each gang that runs, those that existed at its start.
        self._in_part_done = set()  # Gangs of which a member has succeeded.
        self._bereaved = set()  # Gangs of which a member has been deleted.
        world.api.followers[self._stored] = None
        world.api.admission.append(self._judge)

    def _stored(self, change):
        if change.kind == "nodes":
            self._nodes |= {name_of(change.new): change.new} if change.new else {}
            for obj in filter(None, (change.old, change.new)):
                self._note_holds(obj)
        elif change.kind == "pods":
            obj = self._pods[uid_of(change.new or change.old)] = change.new or change.old
            if gang := gang_of(obj):
                self._pods[f"gang:default/{gang}"] = obj  # For the sets of members to come.
                self._note_gang(gang, change)

    def _note_holds(self, node):
        for hold in record_of(node, "hold").get("holds", ()):
            uid = hold["key"].removeprefix("staged:")
            self._held[name_of(node), hold["why"], uid] = clock()
            if uid in self._pods and not selects_node(self._pods[uid], node):
                self._fail("room", f"{name_of(node)} is held for {uid}, which does not select it")

    def _note_gang(self, gang, change):
        obj, members = change.new, [it for it in self._api.pods.values() if gang_of(it) == gang]
        if obj and obj["status"]["phase"] == "Succeeded" and not is_terminating(obj):
            self._in_part_done.add(gang)
        if obj is None and members:
            self._bereaved.add(gang)
        elif obj is None:
            self._bereaved.discard(gang)
        if not any(node_of(it) and not (is_finished(it) or is_terminating(it)) for it in members):
            self._first_members.pop(gang, None)
        elif gang not in self._first_members:
            # Losing a member just before the others are bound is like losing it just after.
            size = int(members[0]["metadata"]["annotations"][GANG_SIZE])
            is_short = gang in self._bereaved and len(members) < size
            self._first_members[gang] = set() if is_short else set(map(uid_of, members))

    def holds_for_moves(self):
        """How many there have been."""
        return sum(why == "defrag" for _, why, _ in self._held)

    def partial_gangs(self):
        """Those that run without a member that was there when they started."""
        waiting = {uid_of(obj) for obj in self._api.pods.values() if not node_of(obj)}
        return [
            gang
            for gang, first in self._first_members.items()
            if first & waiting and gang not in self._in_part_done
        ]

    def _judge(self, verb, victim):
        """An eviction is in vain unless a set is held for somebody who can use what it frees."""
        if verb not in ("eviction", "preemption") or is_terminating(victim):
            return
        self._world.journal.tally[verb] += 1
        gang = gang_of(victim)
        if verb == "eviction" and (gang or victim["status"]["phase"] == "Pending"):
            return  # Its gang may be stuck, or its partition.
        if (node := self._nodes.get(node_of(victim))) is None:
            return
        self._note_holds(node)
        served = [
            (why, self._pods[uid])
            for (name, why, uid), at in self._held.items()
            if name == name_of(node) and uid in self._pods and clock() - at < _LATE
        ]
        if not any(
            may_run_on(obj, node)
            and (
                why == "defrag" or (why == "preemption" and priority_of(obj) > priority_of(victim))
            )
            for why, obj in served
        ):
            self._fail("room", f"{uid_of(victim)} is evicted for nobody who can run on its node")
