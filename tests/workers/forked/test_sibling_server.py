"""Forks of a real template, at the request of its trials."""

import psutil
import pytest

from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.messages import Stop
from tests.support.bench import Bench, module_plan
from tests.support.waiting import until

SOURCE = """
import functools, os, pathlib, signal, time
from freshsweep.trials import siblings

STATE = []

def job(code, job_input):
    exec(code)
    return 7

def sibling(code, descriptors=()):
    return siblings.start(functools.partial(job, code), descriptors)

def status(pid):
    return os.waitstatus_to_exitcode(siblings.wait_status(pid))
"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with Bench(module_plan(tmp_path_factory.mktemp("sweep"), SOURCE, host_memory="1GiB")) as bench:
        yield bench


def test_a_sibling_is_untouched_by_the_trial_and_writes_to_its_log(bench):
    assert bench.run("STATE.append(1); print(status(sibling('print(STATE)')))").lines == ["[]", "7"]


def test_a_sibling_gets_more_descriptors_than_fit_in_one_message(bench):
    code = "print(len(job_input.descriptors)); os.write(job_input.descriptors[-1], b'last')"
    ran = bench.run(
        f"r, w = os.pipe(); status(sibling({code!r}, [r] * 299 + [w])); print(os.read(r, 9))"
    )
    assert ran.lines == ["300", "b'last'"]


def test_a_signal_that_comes_at_once_is_not_lost(bench):
    code = "pid = sibling('time.sleep(600)'); os.kill(pid, signal.SIGTERM); print(status(pid))"
    assert bench.run(f"for _ in range(5): {code}").lines == ["-15"] * 5


def test_a_sibling_dies_with_its_own_worker_and_with_no_other(bench):
    pid_file = bench.folder / "pid"
    stubborn = "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"
    key = bench.start(
        f"pid = sibling({stubborn!r}); pathlib.Path('pid').write_text(str(pid)); status(pid)"
    )
    sibling = psutil.Process(int(until(lambda: pid_file.exists() and pid_file.read_text())))
    (left,) = bench.run("print(sibling('time.sleep(600)'), flush=True); STATE.append(1)").lines
    assert not psutil.pid_exists(int(left))
    assert sibling.is_running()
    bench.supervisor.mailbox.send([Stop(key, Result("error", failure=Failure("Stopped", "")))])
    assert bench.finish(key).result.failure.kind == "Stopped"
    assert not sibling.is_running()


def test_a_siblings_memory_counts_as_the_trials(bench):
    ran = bench.run("status(sibling('big = b\"x\" * (1 << 30); time.sleep(600)'))")
    assert ran.result.failure.kind == "MemoryLimit"
