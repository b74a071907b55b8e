"""The verdict as JUnit XML: one test case a job."""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree

from rollwright.files import write_whole
from rollwright.gate.rows import cells, remarks
from rollwright.gate.verdict import Verdict
from rollwright.text import printable


def write_junit(verdict: Verdict, path: Path) -> None:
    jobs = verdict.jobs
    counts = {
        "tests": str(len(jobs)),
        "failures": str(sum(not job.passed for job in jobs)),
        "errors": "0",
        "skipped": str(sum(job.skipped for job in jobs)),
        "time": f"{sum(job.metrics.get('duration', 0) for job in jobs):.3f}",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", {"name": "rollwright gate", **counts})
    for job in jobs:  # printable: XML has no way to hold most control characters
        case = ElementTree.SubElement(
            suite, "testcase", classname=printable(job.workflow), name=printable(job.name)
        )
        case.set("time", f"{job.metrics.get('duration', 0):.3f}")  # CI pages show NaN where it is absent
        if not job.passed:
            failure = ElementTree.SubElement(case, "failure", message=printable("; ".join(job.reasons)))
            failure.text = "\n".join(map(printable, job.reasons))
        elif job.skipped:
            ElementTree.SubElement(case, "skipped", message="no threshold applies")
        lines = ["  ".join(cells(check)[:4]) for check in job.checks]
        lines += [f"{kind}: {text}" for kind, text in remarks(job) if kind != "failed"]
        ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    ElementTree.indent(root)
    write_whole(path, ElementTree.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n")
