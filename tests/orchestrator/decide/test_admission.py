import random
from collections import Counter

import pytest

from freshsweep.orchestrator.decide.admission import Admission
from freshsweep.orchestrator.decide.bad_gpus import SecondOpinions
from freshsweep.orchestrator.state import ActiveTrial, Part, SupervisorState, TrialTable
from freshsweep.wire.messages import Down
from tests.support.messages import ended, plan


def supervisor(number, node="a", slots=4):
    return SupervisorState(number, node, (str(number),), slots, ready=True)


def new_trial():
    return ActiveTrial(0, None, None, None)


def back_from(place, **fields):
    return ActiveTrial(0, None, None, None, parts=[Part(place, end=Down(""))], **fields)


def admission(load, parts=1, **of_running_trials):
    table = TrialTable(lambda line: None)
    for number, place in enumerate(Counter(load).elements()):
        table.add(ActiveTrial(number, None, None, None, parts=[Part(place)], **of_running_trials))
    return Admission(plan(parts=parts), table, list(load), None)


def places(parts):
    return [part.supervisor for part in parts]


def test_a_trial_that_needs_a_whole_card_drains_one_and_does_not_starve():
    busy, calm = supervisor(0), supervisor(1)
    large, crowded = back_from(busy, alone="gpu"), admission({busy: 3, calm: 1})
    assert crowded.reserve(large) == []
    assert places(crowded.reserve(new_trial())) == [busy]
    assert not crowded.has_room()
    assert places(admission({busy: 3, calm: 0}).reserve(large)) == [calm]
    assert not admission({calm: 1}, alone="gpu").has_room()


def test_a_trial_that_needs_a_whole_node_closes_all_its_supervisors():
    first, second, far = supervisor(0), supervisor(1), supervisor(2, "b")
    one_round = admission({first: 0, second: 0, far: 1})
    assert places(one_round.reserve(back_from(far, alone="node"))) == [first]
    assert places(one_round.reserve(new_trial())) == [far]


def test_a_failure_that_follows_its_trial_elsewhere_blames_no_gpu():
    here, there = both = supervisor(0), supervisor(1)
    opinions, trial, failure = SecondOpinions(), back_from(here), ended("crashed").result
    there.trusted = True
    assert opinions.is_wanted(trial, failure, here, both)
    assert places(admission({here: 0, there: 3}).reserve(trial)) == [there]
    assert not opinions.is_wanted(trial, failure, there, both)
    assert not opinions.is_wanted(back_from(here), failure, here, both)
    assert (here.strikes, here.doubts) == (0, 0)


@pytest.mark.parametrize("seed", range(20))
def test_a_round_reserves_all_parts_or_none_and_never_passes_a_supervisors_slots(seed):
    draw = random.Random(seed)
    parts = draw.randint(1, 3)
    all_of_them = [supervisor(n, slots=draw.randint(1, 4)) for n in range(7)]
    for place in all_of_them:
        place.group = place.id // parts if parts > 1 else None
    groups = [all_of_them[at : at + parts] for at in range(0, 8 - parts, parts)]
    load = Counter({place: draw.randint(0, place.slots) for place in all_of_them})
    one_round = admission(load, parts)
    while one_round.has_room():
        chosen = places(one_round.reserve(new_trial()))
        assert chosen in groups
        load.update(chosen)
    assert one_round.reserve(new_trial()) == []
    assert all(load[place] <= place.slots for place in all_of_them)
    assert all(any(load[place] == place.slots for place in group) for group in groups)
