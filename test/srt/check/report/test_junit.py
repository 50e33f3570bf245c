import re
from xml.etree import ElementTree

from sglang_guards.check.report import junit
from sglang_guards.check.report.record import Finding, Report


def suite(**fields):
    report = Report("sim", requests={"lone-odd": 2, "burst": 16}, **fields)
    return ElementTree.fromstring(junit.to_xml(report).encode()).find("testsuite")


def counts(element):
    return [int(element.get(name)) for name in ("tests", "failures", "errors")]


def test_a_pass_has_a_case_for_each_scenario():
    assert [case.get("name") for case in suite().findall("testcase")] == ["startup", "lone-odd", "burst"]
    assert counts(suite()) == [3, 0, 0]


def test_faults_fail_and_unknowns_are_errors_whatever_their_text():
    faults = [Finding("exception", [rank], "burst", "a.py:1", "x < y \x1b[0m \udc80") for rank in (0, 1)]
    found = suite(faults=faults, unknowns=[Finding("gap", [], "warmup", "", "no adapter")])
    assert counts(found) == [4, 1, 1]
    failure = found.find("testcase[@name='burst']/failure")
    assert failure.get("message") == "x < y ?[0m ?" and len(re.findall("At +a.py:1", failure.text)) == 2
