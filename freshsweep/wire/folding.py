"""One result from several: those of a part's ranks, or those of an attempt's parts."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence

from freshsweep.model.record import Measurements, Memory
from freshsweep.wire.messages import Result

_ECHO = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|remote process exit|ncclRemoteError"
    r"|Failed to recv, got 0 bytes"
)


def is_echo(result: Result) -> bool:
    """Whether the rank failed only because another one had gone."""
    return result.failure is not None and bool(_ECHO.search(result.failure.message))


def verdict(results: Mapping[int, Result]) -> Result:
    """`results` are by rank, in the order of their arrival."""
    endings = [(rank, r) for rank, r in results.items() if r.outcome != "complete"]
    if not endings:
        return results[0]
    rank, result = min(endings, key=lambda ending: is_echo(ending[1]))
    if rank and result.failure:
        message = f"{result.failure.message} (rank {rank})"
        return dataclasses.replace(
            result, failure=dataclasses.replace(result.failure, message=message)
        )
    return result


def fold(ending: Result, results: Sequence[Result]) -> Result:
    """`ending`, with what all of `results` measured. They are in the order of their ranks."""
    each = [result.measured for result in results]
    ranks = [memory for one in each for memory in one.ranks or [one.memory]]
    findings = {(f.kind, f.where): f for one in reversed(each) for f in one.findings}
    measured = Measurements(
        duration_s=max((one.duration_s for one in each if one.duration_s), default=None),
        memory=Memory.largest(ranks),
        ranks=ranks if len(ranks) > 1 else [],
        profile=each[0].profile,
        findings=list(findings.values()),
    )
    doubts = tuple(dict.fromkeys(doubt for result in results for doubt in result.doubts))
    return dataclasses.replace(ending, measured=measured, cuda=results[0].cuda, doubts=doubts)
