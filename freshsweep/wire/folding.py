"""One result from several: those of a part's ranks, or those of an attempt's parts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from freshsweep.model.record import Measurements, Memory
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.messages import Ended

ECHO = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|remote process exit|ncclRemoteError"
    r"|Failed to recv, got 0 bytes"
)


def is_echo(result: Result) -> bool:
    """Whether the rank failed only because another one had gone."""
    return result.failure is not None and bool(ECHO.search(result.failure.message))


def _decisive(results: Mapping[int, Result]) -> int:
    """The first that did not complete, unless it only echoes a later one."""
    endings = [key for key, result in results.items() if result.outcome != "complete"]
    return min(endings, key=lambda key: is_echo(results[key]), default=0)


def verdict(results: Mapping[int, Result], first_rank: int = 0) -> Result:
    """`results` are by rank within one part, in the order of their arrival."""
    result = results[local := _decisive(results)]
    rank = first_rank + local
    if rank and result.failure and not result.failure.names_its_rank:
        message = f"{result.failure.message} (rank {rank})"
        return replace(result, failure=replace(result.failure, message=message))
    return result


def fold_parts(ends: Sequence[Ended]) -> tuple[Ended, int]:
    """The end of the whole attempt, and the index of the part whose result stands."""
    results = [end.result for end in ends]
    index = _decisive(
        {i: results[i] for i in sorted(range(len(ends)), key=lambda i: ends[i].follows)}
    )
    whole = replace(
        ends[index],
        result=fold(results[index], results),
        void=any(end.void for end in ends),
        clashed=any(end.clashed for end in ends),
        overhead_s=max(end.overhead_s for end in ends),
    )
    return whole, index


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
    files = frozenset(file for result in results for file in result.files)
    return replace(ending, measured=measured, cuda=results[0].cuda, doubts=doubts, files=files)
