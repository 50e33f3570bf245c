"""A report as JUnit XML: a test case for each scenario."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ...common import terminal
from . import findings, sections
from .record import Report

# What XML forbids, and the control codes that it allows.
_NOT_IN_XML = re.compile(
    "[^\t\n\r\x20-\x7e\xa0-\u2029\u202f-\u2065\u206a-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]"
)


def to_xml(*reports: Report) -> str:
    suites = Element("testsuites")
    for report in reports:
        suites.append(suite := _suite(report))
        if reports[1:]:
            suite.set("name", f"{suite.get('name')}, {report.role}, {report.source}")
    indent(suites)
    return _NOT_IN_XML.sub("?", tostring(suites, encoding="unicode")) + "\n"


def _suite(report: Report) -> Element:
    """A fault is a failure. What could not be told is an error, so that no CI system takes it for a pass."""
    scenarios = ["startup", *report.requests, *(each.scenario for each in (*report.faults, *report.unknowns))]
    title = ", ".join(
        filter(None, (f"SGLang {report.sglang}", report.model, report.layout, report.on, report.gpu))
    )
    suite = Element("testsuite", name=title, time=str(report.seconds))
    if report.corrections:
        properties = SubElement(suite, "properties")
        SubElement(properties, "property", name="corrections", value="; ".join(report.corrections))
        SubElement(properties, "property", name="corrected_command", value=report.corrected_command or "")
    for scenario in dict.fromkeys(scenarios):
        case = SubElement(suite, "testcase", classname="sglang-guards", name=scenario)
        for tag, found, describe in (
            ("failure", report.faults, findings.fault),
            ("error", report.unknowns, findings.unknown),
        ):
            here = [finding for finding in found if finding.scenario == scenario]
            if here and not len(case):
                text = terminal.plain([block for finding in here for block in describe(finding, report)])
                SubElement(case, tag, type=here[0].kind, message=here[0].message).text = text
    for feature in report.not_run:
        case = SubElement(suite, "testcase", classname="sglang-guards", name=feature)
        SubElement(case, "skipped", message="the command has it, and it did not run")
    suite.set("tests", str(len(suite.findall("testcase"))))
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    remarks = [*sections.corrections(report), *sections.cautions(report), *sections.routine_notes(report)]
    SubElement(suite, "system-out").text = terminal.plain(remarks)
    return suite
