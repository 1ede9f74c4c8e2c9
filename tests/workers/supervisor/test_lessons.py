from freshsweep.wire.imports import LateImport, Noticed, Preloaded
from freshsweep.workers.supervisor.lessons import Lessons


def lessons_in(folder):
    lessons = Lessons(folder / "preload.json")
    lessons.begin({"train.py": "hash"}, import_is_shared=True)
    return lessons


def after(lessons, trial_s, **imports):
    """The order for a template that follows a trial with imports of so many seconds."""
    for name, seconds in imports.items():
        lessons.notice(Noticed(LateImport(name, ()), seconds))
    lessons.review(trial_s)
    return lessons.order(0)


def test_a_template_is_due_once_it_would_pay(tmp_path):
    lessons = lessons_in(tmp_path)
    assert after(lessons, 1.0, a=0.06) is None
    assert after(lessons, 3600.0, b=5.0) is None
    order = after(lessons, 1.0)
    assert [late.name for late in order.imports] == ["a", "b"]
    lessons.hear(order, Preloaded(order.imports, {}), seconds=20.0)
    assert after(lessons, 1.0, a=9.0, c=0.2) is None
    assert len(after(lessons, 1.0, d=0.3).imports) == 4


def test_trials_wait_only_for_a_template_that_saves_much_of_their_time(tmp_path):
    lessons = lessons_in(tmp_path)
    order = after(lessons, 60.0, a=5.0)
    assert order and not lessons.is_urgent
    assert not after(lessons, 8.0) and lessons.is_urgent
    lessons.hear(order, Preloaded(order.imports, {}), seconds=10.0)
    assert after(lessons, 3.0, b=0.5) and not lessons.is_urgent
    assert not after(lessons, 1.0) and not lessons.is_urgent  # Learning takes 20 times as long.
    lessons.clashed({"b": "differs"})
    assert lessons.order(0) and lessons.is_urgent


def test_it_gives_up_on_libraries_that_keep_clashing(tmp_path):
    lessons = lessons_in(tmp_path)
    orders = [after(lessons, 1.0, a=1.0)]
    for number in range(5):
        lessons.clashed({f"m{number}": "differs"})
        orders.append(lessons.order(0))
    assert orders[1].refused == {"m0": "differs"} and orders[-1] is None


def test_a_damaged_file_is_no_lesson(tmp_path):
    after(lessons_in(tmp_path), 1.0, a=1.0)
    assert lessons_in(tmp_path).order(0)
    (tmp_path / "preload.json").write_bytes(b'{"code": \xff')
    assert lessons_in(tmp_path).order(0) is None
