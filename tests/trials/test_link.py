import itertools
import pickle
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from freshsweep import FreshsweepError
from freshsweep.trials.link import Link, answer
from freshsweep.wire import calls
from freshsweep.wire.channel import Channel
from freshsweep.wire.messages import Reply, Task


@pytest.fixture
def line():
    """A trial's link, its channel, and the supervisor's end."""
    first, second = socket.socketpair()
    with first, second:
        for end in (first, second):  # So that a message of a few pages takes several sends.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
        link, channel = Link(), Channel(first)
        link.open(channel, Task((0, 1), 0, b""))
        yield link, channel, Channel(second)


def echo(supervisor):
    with suppress(EOFError, OSError):
        while call := supervisor.receive():
            supervisor.send(call.reply(answer(lambda: pickle.loads(call.payload).value)))


@pytest.mark.parametrize("size", [1, 2_000])
@pytest.mark.parametrize("handler", ["raises", "calls"])
def test_a_handler_between_any_two_bytecodes_of_a_call_shifts_no_answer(line, handler, size):
    """A trace function stands in for the signal, since it can hit each bytecode in turn."""
    link, channel, supervisor = line
    threading.Thread(target=echo, args=[supervisor], daemon=True).start()
    inner, left = [], 0

    def ask(word):
        return link.call(calls.SetUserAttr("", word * size)) == word * size

    def interrupt(frame, event, _):
        nonlocal left
        frame.f_trace_opcodes = frame.f_code.co_filename.endswith(("channel.py", "link.py"))
        if event == "opcode" and (left := left - 1) == 0:
            if handler == "raises":
                raise TimeoutError
            inner.append(ask("inner"))
        return interrupt

    def try_each_moment():
        nonlocal left
        sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this before `settrace`.
        for moment in itertools.count(1):
            left = moment
            link.open(channel, Task((0, 1), 0, b""))  # A lock may have stayed taken.
            with suppress(TimeoutError):
                sys.settrace(interrupt)
                try:
                    assert ask("outer")
                finally:
                    sys.settrace(None)
            assert ask("after"), moment
            if left > 0:
                return moment

    with ThreadPoolExecutor(1) as thread:  # It can also leave its thread inside an `except`.
        assert thread.submit(try_each_moment).result() > 100
    assert all(inner) and bool(inner) == (handler == "calls")


def test_a_report_waits_for_nobody(line):
    link, _, supervisor = line
    link.call(calls.ReportStep(0.5, 3))
    call = supervisor.receive()
    assert (pickle.loads(call.payload), call.wants_reply) == (calls.ReportStep(0.5, 3), False)


def test_the_drivers_error_is_raised_in_the_trial_and_a_closed_link_says_so(line):
    link, _, supervisor = line
    supervisor.send(Reply((0, 1), 0, 1, answer(lambda: 1 / 0)))
    with pytest.raises(ZeroDivisionError):
        link.call(calls.ShouldPrune())
    link.close()
    with pytest.raises(FreshsweepError, match="only while the trial runs"):
        link.call(calls.ShouldPrune())
