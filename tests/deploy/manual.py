"""The examples in the manual, so that tests run what readers copy."""

import re

from deploy.chart import ROOT


def example(page, containing):
    """The one fenced block of that page that has this text."""
    blocks = re.findall(r"^```\w+\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    (found,) = (block for block in blocks if containing in block)
    return found
