"""The manual says what the code does."""

import re
from pathlib import Path

import pytest

from docs import settings_page
from extender.records.assignment import Assignment
from extender.records.holds import Holds, Restrictions
from extender.records.topology import Topology
from extender.records.withheld_by import WithheldBy

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_settings_page_is_up_to_date():
    assert settings_page.PAGE.read_text() == settings_page.render(), "run: make settings"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_example_records_are_valid():
    examples = re.findall(r"```json\n(.*?)```", (ROOT / "docs/annotations.md").read_text(), re.S)
    records = [Assignment, Topology, WithheldBy, Holds, Restrictions]
    for record, example in zip(records, examples, strict=True):
        assert record.parse(example).model_fields_set > {"version"}
