"""An exception, crash or hang of the replicas is a finding only if new processes have it too."""

from __future__ import annotations

from distcheck.reports.equiv.model import Equivalence, Finding


def failures(report: Equivalence) -> list[Finding]:
    return [finding for finding in report.findings if finding.cause == "fails"]


def keep_recurring(first_failures: list[Finding], second: Equivalence) -> None:
    """Takes out of the second attempt's report each failure that the first attempt did not have.

    A failure that only one attempt has had leaves a doubt, so it becomes the report's reason.
    """
    second_failures = failures(second)
    in_both = set(map(_occasion, first_failures)) & set(map(_occasion, second_failures))
    isolated = [f for f in first_failures + second_failures if _occasion(f) not in in_both]
    second.findings = [finding for finding in second.findings if finding not in isolated]
    if isolated and not second.reason:
        what = " ".join(line.removesuffix(".") + "." for line in isolated[0].evidence)
        second.reason = f"the replicas failed in one of two attempts. {what}".removesuffix(".")


def _occasion(failure: Finding) -> tuple[int, int | None, str]:
    """In a cluster, one fault can show as an exception this time and as a crash the next."""
    return failure.stage, failure.step, failure.affects
