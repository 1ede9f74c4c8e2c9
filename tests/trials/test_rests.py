"""When a trial's folder goes home, by an imaginary clock."""

import time

import pytest

from freshsweep.system.folder_entries import OpenForWriting
from freshsweep.trials import rests as rests_module
from freshsweep.trials.command import printed_rests
from freshsweep.trials.rests import Rests
from freshsweep.wire.calls import Saved


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0
        plans = []

        def sleep(self, seconds):
            self.now += seconds
            while self.plans and self.plans[0][0] <= self.now:
                self.plans.pop(0)[1]()

    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(time, "sleep", (clock := Clock()).sleep)
    monkeypatch.setattr(rests_module, "writers_of", lambda *_: OpenForWriting(set(), set()))
    monkeypatch.setattr(printed_rests, "descendants", lambda pid: [])
    return clock


@pytest.mark.parametrize(("step_s", "cost_s"), [(0.01, 0.02), (1, 0.02), (1, 2), (60, 20)])
def test_rests_take_under_five_percent_of_a_trial_and_are_as_many_as_fit(
    tmp_path, clock, step_s, cost_s
):
    sent = []

    def ask(rest):
        if isinstance(rest, Saved):
            return None
        is_sent = cost_s <= rest.allowed_s
        clock.sleep(cost_s if is_sent else 0.005)
        sent.extend([clock.now] * is_sent)
        return 0.0 if is_sent else cost_s

    rests = Rests(tmp_path, True, ask)
    for step in range(500):
        clock.sleep(step_s)
        (tmp_path / "model").write_bytes(bytes(step))
        rests.take()
    assert clock.now - 500 * step_s < 0.05 * clock.now
    assert len(sent) >= min(500, 0.03 * clock.now / cost_s)


def test_a_folder_that_has_not_changed_costs_no_call(tmp_path, clock):
    (tmp_path / "model").touch()
    rests, asked = Rests(tmp_path, True, lambda rest: asked.append(rest)), []
    clock.sleep(100)
    rests.take()
    assert asked == []


@pytest.mark.parametrize("offsets", [(-0.3, -0.001), (0.001, 0.3)], ids=["before", "after"])
def test_a_printing_command_rests_only_between_its_saves(tmp_path, clock, offsets):
    def state():
        return tuple(file.stat().st_size for file in sorted(tmp_path.iterdir()))

    seen = []
    rests = printed_rests.PrintedRests(Rests(tmp_path, True, lambda _: seen.append(state()) or 0))
    clock.plans = [
        (epoch + offset, lambda file=tmp_path / name, size=epoch: file.write_bytes(bytes(size)))
        for epoch in range(1, 6)
        for name, offset in zip(("model", "optimizer"), offsets, strict=True)
    ]
    for epoch in range(1, 6):
        while clock.now < epoch - 0.01:
            clock.sleep(0.01)
            rests.poll()
        clock.sleep(epoch - clock.now)
        rests.line_was_printed()
    assert list(dict.fromkeys(seen))[:4] == [(epoch, epoch) for epoch in range(1, 5)]
