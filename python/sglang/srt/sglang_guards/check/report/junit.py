"""A report as JUnit XML: a test case for each scenario."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .record import Report
from .terminal import describe, describe_corrections

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def to_xml(report: Report) -> str:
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
        for tag, label, findings in (
            ("failure", "FAULT", report.faults),
            ("error", "UNKNOWN", report.unknowns),
        ):
            here = [finding for finding in findings if finding.scenario == scenario]
            if here and not len(case):
                text = "\n".join(line for finding in here for line in describe(label, finding))
                SubElement(case, tag, type=here[0].kind, message=here[0].message).text = text
    suite.set("tests", str(len(suite.findall("testcase"))))
    for count, tag in (("failures", "failure"), ("errors", "error")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    remarks = [line for each in (*report.warnings, *report.unproven) for line in describe("Warning", each)]
    SubElement(suite, "system-out").text = "\n".join([*describe_corrections(report), *report.notes, *remarks])
    suites = Element("testsuites")
    suites.append(suite)
    indent(suites)
    return _NOT_IN_XML.sub("?", tostring(suites, encoding="unicode")) + "\n"
