import pickle
import socket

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
        link, channel = Link(), Channel(first)
        link.open(channel, Task((0, 1), 0, b""))
        yield link, channel, Channel(second)


def test_the_reply_to_an_abandoned_call_does_not_answer_the_next(line, monkeypatch):
    link, channel, supervisor = line

    def interrupted():
        raise TimeoutError

    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(channel, "receive", interrupted)
        link.call(calls.ShouldPrune())
    abandoned = supervisor.receive()
    supervisor.send(abandoned.reply(answer(lambda: False)))
    supervisor.send(Reply((0, 1), 0, abandoned.id + 1, answer(lambda: 0.25)))
    assert link.call(calls.ReadAttribute("trial", "x")) == 0.25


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
