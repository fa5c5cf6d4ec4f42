"""Sums up the JUnit file of CPython's tests, and lists those that did not pass."""
import sys
from xml.etree import ElementTree

cases = list(ElementTree.parse(sys.argv[1]).iter("testcase"))
failed = sorted(case.get("name", "") for case in cases if any(part.tag in ("error", "failure") for part in case))
skipped = sum(case.find("skipped") is not None for case in cases)
passed = len(cases) - len(failed) - skipped
print(f"{passed:,} tests pass, {len(failed)} fail, {skipped} are skipped", *failed, sep="\n")
