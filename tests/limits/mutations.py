"""Spoils good inputs a little, which reaches much further into a parser than noise does."""

import os
from copy import deepcopy

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

ODD_WORDS = [
    *[
        "",
        " ",
        "\n",
        "\r",
        "\t",
        "\x00",
        "\x1b[2J",
        "\ufeff",
        "\u202e",
        "\u00b2",
        "\u0663",
        "\ufdfa",
    ],
    *["0", "-1", "1.5", "65", "1e30", "1e999", "9" * 25, "9" * 400, "9" * 5000, "nan", "inf"],
    *["null", "true", "~", "N/A", "[/]", "{}", "%s", "..", "a/b?c", "x" * 300],
    *["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2027-01-05", "00:00:00"],
    *"[]{}():;,|=\"'#-.\\",
    *["&a ", "*a", "<<: ", "? ", "!!bool ", "!!int ", "!!timestamp ", "!!binary ", "\\ud800"],
]
ODD_VALUES = [
    *[None, True, False, 0, -1, 1, 65, 0.5, 1e30, -1e308, 2**63, 2**64 - 1],
    *[[], {}, [None], [[]], [{}], ["0"], [1], {"a": None}, {"a": []}, {"a": 1}, {"": ""}],
]


def fuzzing(examples):
    """FUZZ_TIMES=50 makes a run fifty times as long."""
    return settings(
        max_examples=examples * int(os.environ.get("FUZZ_TIMES", "1")),
        suppress_health_check=list(HealthCheck),
    )


words = st.sampled_from(ODD_WORDS) | st.text(max_size=6)
values = st.sampled_from(ODD_VALUES) | words


@st.composite
def spoilt_text(draw, *samples):
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(text) + 1)))
        end = start + draw(st.sampled_from([0, 1, 2, 8, 80, len(text)]))
        text = text[:start] + draw(words | st.just(text[start:end] * 2)) + text[end:]
    return text


@st.composite
def spoilt_document(draw, sample):
    """With a value or two replaced, removed, repeated or put under another key."""
    document = deepcopy(sample)
    for _ in range(draw(st.integers(1, 2))):
        if not (places := list(_places(document))):
            break
        parent, key = places[draw(st.sampled_from(range(len(places))))]
        match draw(st.sampled_from(["replace", "replace", "replace", "remove", "move"])):
            case "replace":
                parent[key] = deepcopy(draw(values))
            case "remove":
                del parent[key]
            case _ if isinstance(parent, list):
                parent.append(deepcopy(parent[key]))
            case _:
                parent[draw(words)] = parent.pop(key)
    return document


def each_value_replaced(sample, replacements):
    """Every document that differs from the sample in one place. Use each before the next."""
    document = deepcopy(sample)
    for parent, key in list(_places(document)):
        original = parent[key]
        for parent[key] in replacements:
            yield document
        parent[key] = original


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
