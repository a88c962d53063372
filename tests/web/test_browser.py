"""The page in Chromium, served from a ledger."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from extender.core.holds import Restriction
from tests.doubles.browser import chromium, serving, visiting
from tests.doubles.pictured import NOW, World, busy_day, scattered

MARKUP = "<img src=x><b>bold</b>&amp;"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    with ExitStack() as stack:

        def visit(world, fragment="", **options):
            url = stack.enter_context(serving(world.ledger, lambda: NOW, "/behind/a/proxy"))
            page = stack.enter_context(visiting(browser, url, **options))
            if fragment:
                page.goto(url + fragment)
            return page

        yield visit


@pytest.mark.report(40)
def test_scattered_gpus_are_plain_to_see_and_the_page_follows_the_fleet(visit):
    world = scattered()
    page = visit(world)
    fours = page.locator(".figure", has_text="Free sets of 4")
    expect(fours).to_contain_text("4 free, none usable")
    expect(page.locator(".figure", has_text="Stranded").locator("strong")).to_have_text("4")
    expect(page.locator("#waiting")).to_contain_text("default/big")
    page.locator(".card").nth(1).focus()
    world.ledger.forget_pod("uid-b-2", NOW)
    expect(fours.locator("strong")).to_have_text("1")
    expect(page.locator(".card").nth(1)).to_be_focused()


def test_the_keyboard_alone_finds_a_pods_node_and_opens_it(visit):
    page = visit(busy_day(12))
    page.keyboard.press("/")
    page.keyboard.type("Embed-52")
    expect(page.locator(".card strong")).to_have_text(["hgx-5"])
    for _ in range(5):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("search/embed-52 (terminating)")
    expect(page.get_by_role("dialog")).to_contain_text("held for search/urgent")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator(".card")).to_be_focused()


def test_holds_changes_gangs_and_domains_are_listed_and_fit_a_phone(visit):
    page = visit(busy_day(12), viewport={"width": 360, "height": 700})
    expect(page.locator("#holds")).to_contain_text("Terminating: speech/tune-50")
    expect(page.locator("#restrictions")).to_contain_text("NVLink interfaces")
    expect(page.locator("#gangs")).to_contain_text("2 of 3 pods")
    expect(page.locator("#domains")).to_contain_text("rack-2")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_text_from_the_cluster_stays_text(visit):
    world = World()
    world.node("a", domain=MARKUP)
    world.ledger.add_restriction(
        "a", Restriction(source=MARKUP, blocked=MARKUP, withheld=(("1", MARKUP),))
    )
    world.hold("a", "0123", MARKUP, MARKUP)
    world.member("p", 4, MARKUP, 1, says=MARKUP)
    page = visit(world, "#node=a")
    for part in ("cards", "waiting", "holds", "restrictions", "gangs", "domains", "detail"):
        expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
    assert page.locator("b, main img, dialog img").count() == 0


def test_a_large_fleet_is_a_map_and_a_page_of_nodes_with_trouble_first(visit):
    page = visit(busy_day(5000))
    expect(page.locator("#pager span")).to_have_text("1 to 36 of 5,000")
    expect(page.locator(".card").first).to_contain_text("closed: blocked")
    page.get_by_role("button", name="Needs attention 51").click()
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".card")).to_have_count(15)
    page.locator("#domains").get_by_role("button", name="Show more").click()
    expect(page.locator("#domains li")).to_have_count(36)
    page.get_by_role("button", name="All 5,000").click()
    page.locator("canvas").click(position={"x": 2, "y": 2})
    expect(page.locator("#detail-title")).to_have_text("hgx-1")


def test_states_differ_without_colour_and_the_theme_follows_the_system(visit):
    page = visit(busy_day(12))
    looks = page.locator("#legend .gpu").evaluate_all(
        """(gpus) => gpus.map((gpu) => {
            const style = getComputedStyle(gpu), mark = getComputedStyle(gpu, "::after").content;
            return [mark, style.backgroundImage !== "none", style.backgroundColor === style.color];
        })"""
    )
    assert len(set(map(tuple, looks))) == len(looks) == 6
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")


def test_an_empty_fleet_and_an_unknown_node_say_so(visit):
    page = visit(World(), "#node=nowhere")
    expect(page.locator("#cards")).to_contain_text("Is the plugin running?")
    expect(page.get_by_role("dialog")).to_contain_text("no such node")
