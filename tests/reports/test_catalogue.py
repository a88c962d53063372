"""Keeps the regressions in step with the code. `python -m tests.reports` tries them."""

import ast
import re
from functools import cache

import pytest

from tests.reports.catalogue import CHECKOUT, REPORTS, read_regressions
from tests.reports.trial import Outcome, judge

REGRESSIONS = read_regressions()


@cache
def reports_by_test(file):
    """The numbers in each test's `report` marks, and in those of its module."""

    def numbers(nodes):
        marks = re.findall(r"pytest\.mark\.report\((.*?)\)", " ".join(map(ast.unparse, nodes)))
        return {int(number) for mark in marks for number in mark.split(",")}

    body = ast.parse((CHECKOUT / file).read_text()).body
    shared = numbers(each for each in body if isinstance(each, ast.Assign))
    functions = (each for each in body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef))
    return {each.name: shared | numbers(each.decorator_list) for each in functions}


def test_every_report_has_a_regression_and_a_row_in_the_manual():
    rows = re.findall(r"^\| (\d+) \|", (CHECKOUT / "docs/field-reports.md").read_text(), re.M)
    assert sorted({each.report for each in REGRESSIONS}) == list(map(int, rows)) == list(REPORTS)


@pytest.mark.parametrize("regression", REGRESSIONS, ids=lambda each: str(each.report))
def test_a_regression_still_applies_and_names_a_test_marked_for_its_report(regression):
    regressed = regression.applied_to(CHECKOUT)
    assert regressed != (CHECKOUT / regression.file).read_text()
    if regression.file.endswith(".py"):
        ast.parse(regressed)
    file, _, test = regression.test.partition("::")
    assert regression.report in reports_by_test(file).get(test.partition("[")[0], ())


@pytest.mark.parametrize(
    ("without", "regressed", "word"),
    [
        (["passed", "passed"], ["passed", "failed"], "caught"),
        (["passed"], ["passed"], "SURVIVED"),
        (["passed"], ["broke"], "BROKE"),
        (["passed", "failed"], ["failed"], "UNPROVEN"),
        ([], ["failed"], "UNPROVEN"),
    ],
)
def test_only_a_pass_followed_by_the_tests_own_failure_counts(without, regressed, word):
    def outcomes(endings):
        return [Outcome(f"test[{case}]", ending, "") for case, ending in enumerate(endings)]

    assert judge("test", outcomes(without), outcomes(regressed))[0] == word
