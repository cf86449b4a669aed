"""A check's findings, printed as they come."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]  # after a warning the job would still finish
    topic: str
    text: str


@dataclass
class Report:
    prints: bool = True
    strict: bool = False  # a warning is a failure too
    failures: list[Finding] = field(default_factory=list)

    def add(self, *findings: Finding) -> None:
        for finding in findings:
            if finding.verdict == "FAIL" or (self.strict and finding.verdict == "warn"):
                self.failures.append(finding)
            if self.prints:
                print(f"{finding.verdict:<5} {finding.topic:<11} {finding.text}", flush=True)


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"
