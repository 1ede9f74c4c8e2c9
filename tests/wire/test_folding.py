from freshsweep.model.record import Finding, Memory
from freshsweep.trials.command.rank_errors import RankErrors
from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.folding import fold, fold_parts, verdict
from freshsweep.wire.messages import Ended
from freshsweep.workers.supervisor import deaths

ECHO = Result("error", failure=Failure("RuntimeError", "Connection closed by peer"))


def using(peak, where="train.KEPT", seconds=1.0):
    finding = Finding(kind="memory", where=where, detail=f"{peak}")
    figures = {"memory": Memory(host_peak_bytes=peak), "duration_s": seconds}
    return Result("complete", (peak,)).measuring(findings=[finding], **figures)


def test_a_ranks_complaint_about_a_peer_gives_way_to_the_peers_own_failure():
    result = verdict({0: ECHO, 1: deaths.crashed(-11, "")})
    assert (result.outcome, result.failure.kind) == ("crashed", "SIGSEGV")
    assert result.failure.message.endswith("(rank 1)")


def test_so_does_a_parts():
    whole, index = fold_parts([Ended((0, 1), ECHO), Ended((0, 1), deaths.crashed(-11, ""))])
    assert (whole.result.failure.kind, index) == ("SIGSEGV", 1)


def test_of_two_parts_that_fail_the_earlier_stands_with_its_rank_in_the_whole_trial():
    cause = verdict({0: deaths.crashed(-11, "")}, first_rank=4)
    later = Ended((0, 1), deaths.crashed(-6, ""), follows=True)
    whole, index = fold_parts([later, Ended((0, 1), cause)])
    assert index == 1 and whole.result.failure.message.endswith("(rank 4)")


def test_under_a_launcher_the_failure_names_the_rank_that_raised():
    errors = RankErrors()
    errors.feed(b"[rank2]: RuntimeError: Connection closed by peer\n[rank3]: Val")
    errors.feed(b"ueError: no\n")
    result = verdict({0: Result("error", failure=errors.failure(1, ""))}, first_rank=1)
    assert result.failure.message == "it exited with status 1 after ValueError: no (rank 3)"


def test_parts_fold_to_what_their_ranks_would_on_one_supervisor():
    ranks = [using(1), using(9, seconds=3.0), using(4, "train.OTHER"), using(2)]
    parts = [Ended((0, 1), fold(two[0], two)) for two in (ranks[:2], ranks[2:])]
    result = fold_parts(parts)[0].result
    assert result == fold(ranks[0], ranks)
    assert (result.values, result.measured.duration_s) == ((1,), 3.0)
    assert [memory.host_peak_bytes for memory in result.measured.ranks] == [1, 9, 4, 2]
    assert result.measured.memory.host_peak_bytes == 9
    found = {finding.where: finding.detail for finding in result.measured.findings}
    assert found == {"train.KEPT": "1", "train.OTHER": "4"}


def test_a_lone_part_is_the_whole_attempt():
    alone = Ended((0, 1), using(5), shared=True, overhead_s=0.5)
    assert fold_parts([alone]) == (alone, 0)
