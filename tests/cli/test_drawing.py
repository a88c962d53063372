import json

import pytest
from rich.console import Console

from extender.cli.drawing import NodeDrawing, short_labels
from extender.cli.explain import explain_object
from extender.cli.explain_text import Event, explanation_text
from extender.cli.options import print_json, printable, show
from extender.cli.status_text import fleet_text, nodes_text
from extender.core.holds import Restriction
from extender.core.layout import Device, Layout
from extender.core.status.fleet import Query, fleet_status
from extender.core.steps import run
from extender.records.boards import board_topology
from tests.doubles.pictured import NOW, World

AWKWARD = "[red]x[/nope] :smile: \x1b[2J\x9b\u202e"


def drawn(drawing, width=100):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(drawing)
    return [line.rstrip() for line in capture.get().splitlines()]


def devices(*ids):
    return [Device(str(each)) for each in ids]


def test_a_node_reads_without_colour():
    layout = board_topology("hgx-h100").to_layout()
    assert drawn(
        NodeDrawing(layout, {"team/train": ["0", "2"]}, {"1": "Xid 79"}, {"big": "0"})
    ) == [
        "╭┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄ 8 ┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄╮",
        "╭┄┄┄┄┄┄┄┄┄ 4 ┄┄┄┄┄┄┄┄┄╮ ┏━━━━━━━ 4 free ━━━━━━┓",
        "╭┄┄┄ 2 ┄┄┄╮ ╭┄┄┄ 2 ┄┄┄╮ ┏━ 2 free ┓ ┏━ 2 free ┓",
        "  0     2     1     3     4     6     5     7",
        "  Ah    A     x     ·     ·     ·     ·     ·",
        "A  0,2  team/train",
        "x  1    withheld: Xid 79",
        "h  0    held for big",
    ]


def test_free_sets_that_cross_the_drawn_ones_are_listed():
    layout = board_topology("hgx-a100-16gpu").to_layout()
    lines = drawn(NodeDrawing(layout, {"a": ["0"], "b": ["8"]}))
    assert not any("8 free" in line for line in lines)
    assert lines[-1] == "also free as 8: (4 5 6 7 12 13 14 15)"


@pytest.mark.parametrize("width", [40, 80, 200])
def test_a_mesh_of_64_wraps_and_loses_no_device(width):
    cells = [[str(number), str(number + 1)] for number in range(0, 64, 2)]
    lines = drawn(NodeDrawing(Layout("r", devices(*range(64)), meshes=[(cells, [2, 4])])), width)
    labels = [word for line in lines if line.replace(" ", "").isdigit() for word in line.split()]
    assert labels == [str(number) for number in range(64)]
    assert "".join(lines).count("2 free") == 32


@pytest.mark.parametrize(
    ("ids", "labels"),
    [
        (["Ascend910-0", "Ascend910-12"], ["0", "12"]),
        (["0000:19:00.0", "0000:3b:00.0"], ["#0", "#1"]),
    ],
)
def test_long_ids_get_short_headings_that_differ(ids, labels):
    assert short_labels(Layout("r", devices(*ids))) == labels


def test_text_from_the_cluster_stays_text_in_every_part(capsys):
    world = World()
    world.node("a", domain=AWKWARD)
    world.ledger.add_restriction(
        "a", Restriction(source=AWKWARD, blocked=AWKWARD, withheld=(("1", AWKWARD),))
    )
    world.hold("a", "0123", AWKWARD, AWKWARD)
    world.member("p", 4, AWKWARD, 1, says=AWKWARD)
    ledger = world.ledger
    show(*fleet_text(run(fleet_status(world.reasons(), Query(9))), {}))
    show(*nodes_text([ledger.node_infos["a"]], 1, NOW))
    told = explain_object(world.snapshot, world.objects["p"], world.reasons())
    show(*explanation_text(told, [Event(1, "Normal", AWKWARD, AWKWARD)], ledger, NOW))
    printed = capsys.readouterr().out
    assert printed.replace("\n", "").isprintable()
    assert printed.count("[red]x[/nope] :smile:") > 10
    assert printable(AWKWARD).endswith(r"\x1b[2J\x9b\u202e")


def test_json_keeps_the_text_but_prints_nothing_that_a_terminal_obeys(capsys):
    print_json({1: f"é {AWKWARD}"})
    printed = capsys.readouterr().out
    assert json.loads(printed) == {"1": f"é {AWKWARD}"}
    assert printed.replace("\n", "").isprintable()
