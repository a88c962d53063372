"""The parsers, on published outputs where that folder exists, and on output gone wrong."""

from pathlib import Path

import pytest

from extender.plugin.backends.ascend import output, servers
from extender.plugin.backends.ascend.output import Unreadable

CAPTURES = Path(__file__).parents[5] / "shared" / "npu-smi"
needs_captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason="there is no ../shared/npu-smi")


def addresses(text):
    """The number of chips, and the last one."""
    found = output.read_addresses(text)
    return len(found), *found.popitem()


def mapping(text):
    chips = output.read_map(text)
    return len(chips), servers.family_by_name(chips[0]), *chips[-1][:3]


def refused(text):
    """How many chips are of a kind that the backend refuses, and the name that it would give."""
    chips = list(filter(servers.is_unsupported, output.read_map(text)))
    return len(chips), chips[0].name


def no_addresses(text):
    """A 950's table must not pass for another kind's."""
    with pytest.raises(Unreadable):
        output.read_addresses(text)
    return True


def peers_of_first(text):
    links = output.read_links(text)
    return len(links), sorted(links[0])


def first_card(text):
    fields = output.read_fields(text)
    return fields["Total Count"], fields["NPU ID"], fields["Chip Count"]


EXPECTED = {
    "constructed-device-share-chip": (output.read_share_flag, False),
    "constructed-health-card": (output.read_health, ("Warning", "", set())),
    "constructed-proc-mem-card": (output.read_processes, ((1654497, "python"), (907864, ""))),
    "constructed-proc-mem-chip-idle": (output.read_processes, ()),
    "constructed-set-device-share-ok": (output.read_confirmation, None),
    "constructed-topo-910a": (peers_of_first, (8, [1, 2, 3])),
    "device-share-310p": (output.read_share_flag, True),
    "error-device-used": (lambda text: output.read_message(text)[-12:], "ret is -8020"),
    "health-chip-ok": (output.read_health, ("OK", "", set())),
    "info-310b4-alarm": (addresses, (1, (0, 0), None)),
    "info-310p": (addresses, (2, (5, 0), "0000:85:00.0")),
    "info-310p-duo": (addresses, (2, (2, 1), "0000:01:00.0")),
    "info-310p-in-container": (addresses, (1, (32768, 0), "0000:81:00.0")),
    "info-910a": (addresses, (8, (7, 0), "0000:02:00.0")),
    "info-910b2c-process": (addresses, (2, (1, 0), "0000:19:00.0")),
    "info-910b3": (addresses, (8, (7, 0), "0000:42:00.0")),
    "info-910c": (addresses, (4, (1, 1), "0000:39:00.0")),
    "info-910c-wide": (addresses, (2, (0, 1), "0000:9f:00.0")),
    "info-950pr": (no_addresses, True),
    "list-910b": (first_card, ("8", "0", "1")),
    "list-pcie-card": (first_card, ("1", "8", "1")),
    "map-910b": (mapping, (8, "910B", (7, 0), 7, None)),
    "map-910b-card-ids-differ": (mapping, (2, "910B", (4, 0), 1, None)),
    "map-910c": (mapping, (4, "910C", (1, 1), 3, 3)),
    "map-950dt": (refused, (2, "Ascend950DT")),
    "map-950pr": (refused, (2, "Ascend950PR")),
    "set-device-share-busy-910b": (output.read_message, "Failed to set chip device-share"),
    "topo-310p-8": (peers_of_first, (8, [])),
    "topo-910b-16": (peers_of_first, (16, [1, 2, 3, 4, 5, 6, 7])),
    "topo-910b-8": (peers_of_first, (8, [1, 2, 3, 4, 5, 6, 7])),
    "topo-910c": (peers_of_first, (8, [1, 2, 3, 4, 5, 6, 7])),
}


@needs_captures
@pytest.mark.parametrize("name", EXPECTED)
def test_a_published_output_is_read_however_it_was_pasted(name):
    read, expected = EXPECTED[name]
    text = (CAPTURES / f"{name}.txt").read_text()
    assert read(text) == expected
    assert read(text.expandtabs().replace("\n", " \r\n")) == expected


@needs_captures
def test_no_published_output_is_left_out():
    assert {capture.stem for capture in CAPTURES.glob("*.txt")} == set(EXPECTED)


@pytest.mark.parametrize(
    ("read", "text", "quoted"),
    [
        (output.read_health, "note\n\tHealth Status : Fine\n", "'Health Status : Fine'"),
        (output.read_share_flag, "\tDevice-share Status : NA", "'Device-share Status : NA'"),
        (output.read_confirmation, "Sure?(Y/N)\n\tStatus : Fail", "'Status : Fail'"),
        (output.read_processes, "\tChip ID : 0", "nothing"),
        (output.read_processes, "\tProcess id:x", "'Process id:x'"),
        (output.read_remap, "\tNPU ID:-1\n\tChip ID:0\n\tChip Logic ID:0", "'NPU ID:-1'"),
        (output.read_map, "NPU ID  Slot ID  Chip Name\n0  1  Other", "'0 1 Other'"),
        (output.read_links, "NPU0 NPU1\nNPU0 X HCCS\nNPU1 HCCS", "'NPU1 HCCS'"),
        (output.read_addresses, "\x1b[31mdriver gone", "'\\x1b[31mdriver gone'"),
    ],
)
def test_unreadable_output_is_quoted(read, text, quoted):
    with pytest.raises(Unreadable) as caught:
        read(text)
    assert str(caught.value) == quoted


def test_a_process_whose_name_could_not_be_found_still_counts():
    text = "\tGet pid name failed.\n\tProcess id:9       Process name:     Process memory(MB):1\n"
    assert output.read_processes(text) == ((9, ""),)


def test_a_garbled_row_does_not_make_a_910c_pass_for_a_910a():
    header = "NPU ID  Chip ID  Chip Logic ID  Chip Phy-ID  Chip Name"
    chips = output.read_map(f"{header}\n0  0  0  ?  Ascend910\n0  1  1  1  Ascend910")
    assert {servers.family_by_name(chip) for chip in chips} == {"910C"}


TABLE = [
    "| 0     910B3 | OK           |",
    "| 0           | 0000:C1:00.0 |",
    "+=============+==============+",
    "| 1     910B3 | OK           |",
    "| 0           | 0000:C2:00.0 |",
    "+=============+==============+",
    "| 2     910B3 | OK           |",
    "| 0           | 0000:81:00.0 |",
]


def test_garbled_rows_give_no_chip_its_neighbours_address():
    """An operator's entry for that address would then withhold the wrong chip."""
    rows = ["?" if place in (1, 3) else row for place, row in enumerate(TABLE)]
    assert output.read_addresses("\n".join(rows)) == {(2, 0): "0000:81:00.0"}


def test_a_garbled_address_is_not_taken_for_the_lack_of_one():
    """The backend asks again only while some chip is left out."""
    found = output.read_addresses("\n".join(TABLE).replace("C1:00.0", "C1:0"))
    assert list(found) == [(1, 0), (2, 0)]
