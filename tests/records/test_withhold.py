"""The hand-typed annotation, and the edits that the commands make to it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.core.layout import Device
from extender.records.base import LARGEST_RECORD, BadRecord
from extender.records.withhold import (
    DEFAULT_REASON,
    Entry,
    read_entries,
    read_withheld,
    with_chips,
    without_chips,
    without_stray,
    write_entries,
)

ONE = Device("1", module=4, pci="0000:3b:00.0", uuid="GPU-5e1f")
TWO = Device("2", module=1, pci="0000:4c:00.0")
LEFT = Device("Ascend310P-6", module=7, pci="0000:81:00.0")
RIGHT = Device("Ascend310P-7", module=7, pci="0000:81:00.0")
BARE = Device("12")
DEVICES = [ONE, TWO, LEFT, RIGHT, BARE]


@pytest.mark.parametrize(
    "text",
    [
        *("1", " 1 ", '"1"', "\u201c1\u201d", "\uff11", "\ufeff1", "1\u200b", "1,", "1, 1", "1="),
        *("module:4", "Module : 4", "MODULE 4", "module-04", "module\uff1a4", "gpu-5E1F"),
        *("0000:3b:00.0", "0000:3B:00.0", "3b:00.0", "00000000:3B:00.0", "3b : 00 . 0"),
        *("pci_0000_3b_00_0", "pci@0000:3b:00.0", "pci-0000:3b:00.0", "0000-3b-00.0"),
    ],
)
def test_every_spelling_names_the_same_chip(text):
    assert read_withheld(text, DEVICES) == {"1": DEFAULT_REASON}


@pytest.mark.parametrize(
    "text",
    [
        "1=bad fan,2",
        " 1 = bad fan ; 2 ;",
        "1=bad fan\r\n\r\n2\r\n",
        "1=bad fan\\n2",
        "1\uff1dbad fan\uff0c2",
        "- 1=bad fan\n- 2\n",
        '1="bad fan", 2',
        "'1=bad fan,2'",
        '"1=bad fan", "2"',
        "1=bad fan, module:4, 2, 1",
        '["1=bad fan", 2]',
        "['1=bad fan', '2']",
        "[1=bad fan, 4c:00.0]",
        '{"module:4": " bad fan", "2": null}',
        '{\n  "1": "bad fan",\n  "2": ""\n}\n',
        """'{"1": "bad fan", "2": true}'""",
    ],
)
def test_every_layout_gives_the_same_entries(text):
    assert read_withheld(text, DEVICES) == {"1": "bad fan", "2": DEFAULT_REASON}


@pytest.mark.parametrize("text", ["", " \n", ",;", "[]", "{}", '""'])
def test_an_empty_annotation_withholds_nothing(text):
    assert read_withheld(text, DEVICES) == {}


def test_a_reason_keeps_its_case_and_its_equals_signs():
    assert read_withheld("ascend310p\u20136=Temp=95", DEVICES) == {LEFT.id: "Temp=95"}


@pytest.mark.parametrize("text", ["81:00.0", "module:7"])
def test_a_name_that_two_chips_share_withholds_both(text):
    assert list(read_withheld(text, DEVICES)) == [LEFT.id, RIGHT.id]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("1, 9", "'9', which matches no device"),
        ("module:2", "'module:2', which matches no device"),
        ("1 2", "'1 2', which matches no device"),
        ("=bad fan", "'', which matches no device"),
        ("1=bad fan, swap on Monday", "commas only between entries"),
        ('{"1": "bad fan"', "starts like JSON but is not"),
        ('[{"id": "1"}]', "is nested"),
        pytest.param("1," * LARGEST_RECORD, "shorten it", id="huge"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_cause(text, complaint):
    with pytest.raises(BadRecord, match=complaint):
        read_withheld(text, DEVICES)


def withheld(text, chip, reason=""):
    return write_entries(with_chips(read_entries(text), [chip], reason, DEVICES))


def released(text, chip):
    return write_entries(without_chips(read_entries(text), [chip], DEVICES))


@pytest.mark.parametrize(("chip", "name"), [(ONE, ONE.pci), (LEFT, LEFT.id), (BARE, BARE.id)])
def test_a_chip_is_stored_by_an_address_that_is_its_alone(chip, name):
    assert withheld("", chip, "fan") == f"{name}=fan"


def test_an_edit_keeps_what_others_typed_matched_or_not():
    assert withheld("Module:1=ecc; typo", ONE) == "Module:1=ecc, typo, 0000:3b:00.0"
    assert released("Module:1=ecc; typo; 1; 3b:00.0=fan", ONE) == "Module:1=ecc, typo"


def test_withholding_again_changes_the_reason_only_if_one_is_given():
    assert withheld("1=fan", ONE) == withheld("1=fan", ONE, "fan") == "1=fan"
    assert withheld("1=fan", ONE, "ecc") == "0000:3b:00.0=ecc"


def test_releasing_one_chip_of_a_card_keeps_the_other_withheld():
    assert released("81:00.0=fan", LEFT) == "Ascend310P-7=fan"


def test_an_unmatched_entry_is_removed_by_any_spelling():
    entries = read_entries("1, 0000:EE:00.0=gone")
    assert without_stray(entries, "ee:00.0", DEVICES) == [Entry("1", "")]


def test_removing_an_unmatched_entry_spares_a_matched_one_that_reads_alike():
    assert without_stray(read_entries("12, 1 2"), "1 2", DEVICES) == [Entry("12", "")]


def test_releasing_the_last_chip_removes_the_annotation():
    assert released("1", ONE) is None


AWKWARD = st.text("a1 ,;=\n\\n\"'[]{}-\uff0c", max_size=8)


@given(st.dictionaries(AWKWARD, AWKWARD.map(str.strip), min_size=1, max_size=3))
def test_whatever_is_written_reads_back_the_same(reasons):
    entries = [Entry(*item) for item in reasons.items()]
    assert read_entries(write_entries(entries)) == entries
