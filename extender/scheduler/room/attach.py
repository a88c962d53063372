"""Joins the ways of making room to the extender."""

from extender.scheduler.context import Context
from extender.scheduler.room.anticipating import Anticipator
from extender.scheduler.room.guarding import Guard
from extender.scheduler.room.preempting import Preemptor
from extender.scheduler.room.reviewing import Reviewer
from extender.scheduler.room.revising import Reviser
from extender.scheduler.room.settings import RoomSettings
from extender.scheduler.room.state import Room


def attach(extender: Context, settings: RoomSettings) -> None:
    room = Room(extender, settings)
    anticipator = Anticipator(room)
    preemptor = Preemptor(room) if settings.preemption else None
    extender.revise_victims = Reviser(room, preemptor).revise
    extender.every(1.0, Reviewer(room).review, on_change=0.25)
    extender.every(1.0, anticipator.adopt_nominees, on_change=0.25)
    if preemptor:
        extender.every(0.5, preemptor.preempt, on_change=0.25)
    if settings.look_ahead:
        extender.lookout = anticipator.protect
        extender.every(5.0, anticipator.anticipate, on_change=0.25)
    if settings.starvation_share:
        extender.every(1.0, Guard(room).guard)
