"""The report, in a real browser."""

import dataclasses
import itertools
import json
import math
import subprocess

import pytest

from freshsweep.config.placeholders import render_command
from freshsweep.errors import Refused
from freshsweep.model.record import Memory
from freshsweep.views.page.report import write_report
from freshsweep.views.text import clean, format_size
from tests.support.browser import Browser
from tests.support.sample_sweeps import (
    GIB,
    HOSTILE,
    MUTATION,
    gpu_memory,
    hostile_sweep,
    population_sweep,
    sweep,
    training_sweep,
    trial,
    with_curves,
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Open a sweep's report. It must fetch nothing and log no error."""
    path = tmp_path / "report.html"

    def show(sweep, **size):
        write_report(sweep, path)
        browser.open(path, **size)
        return browser

    yield show
    assert browser.problems == []
    assert [url for url in browser.requests if not url.startswith("data:")] == [path.as_uri()]


def column(page, name):
    index = page.texts("#trial-table th").index(name) + 1
    return page.texts(f"#trial-table td:nth-child({index})")


def sort_by(page, name):
    page.click(f"#trial-table th:nth-child({page.texts('#trial-table th').index(name) + 1}) button")
    return column(page, name)


def count(page, selector):
    return len(page.texts(selector))


def matching(page, text):
    page.type("#filter", text)
    return list(map(int, column(page, "trial")))


def go_back(page):
    page.evaluate("history.back()")
    page.wait_until("!document.querySelector('#trial').open")


def open_trial(page, number):
    page.evaluate(f"location.hash = 'trial-{number}'")
    page.wait_until(
        f"document.querySelector('#trial[open] h2')?.firstChild?.data == 'Trial {number} '"
    )


def to_copy(page, within):
    return dict(
        zip(*(page.texts(f"{within} .to-copy {tag}") for tag in ("span", "code")), strict=True)
    )


def test_a_sweep_on_gpus(show):
    records = (whole := with_curves(training_sweep(120), 8)).records
    page = show(whole, height=4200)
    complete = [record for record in records if record.outcome == "complete"]
    best = max(complete, key=lambda record: record.values)
    assert page.texts("#best strong, #best a") == [f"{best.values[0]:.6g}", f"trial {best.number}"]
    assert page.texts("#outcomes b")[0] == str(len(complete))
    assert "Create the list inside the objective." in page.texts("#findings .leak p")[0]
    assert f"needs {format_size(best.memory.gpu_peak_process_bytes)}" in page.texts("#best")[0]
    assert count(page, "#history-0 .scatterlayer .trace:first-child .point") == len(complete)
    assert count(page, "#curve-0 .scatterlayer .trace") == 60
    assert count(page, "#gpu-peak .scatterlayer .point") == 120
    assert count(page, "#value-0 .scatterlayer .trace:first-child .point") == len(complete)
    assert count(page, "#attempts .barlayer .point") == 120
    assert page.texts("#attempts .annotation-text") == ["GPU 0", "GPU 1"]
    assert "recycle" in page.texts("#attempts .legendtext")

    assert sort_by(page, "lr") == [f"{r:.6g}" for r in sorted(r.params["lr"] for r in records)[:50]]
    sort_by(page, "value")
    assert sort_by(page, "value")[0] == f"{best.values[0]:.6g}"
    page.type("#filter", "OOM")
    assert column(page, "outcome") == ["oom" for record in records if record.outcome == "oom"]

    last_of_front = "#value-0 .scatterlayer .trace:last-child .point:last-child"
    page.scroll_to("#value-0")
    page.press(last_of_front)
    page.wait_for("#trial[open]")
    assert page.texts("#trial-title") == [f"Trial {best.number} complete, the best"]


def test_no_trials(show):
    page = show(sweep(target=10, resume_command="freshsweep run digits.yaml"))
    assert "There is no best trial" in page.texts("#best")[0]
    assert page.texts(".notice code") == ["freshsweep run digits.yaml"]
    assert page.texts("#position") == ["No trials"]
    assert count(page, ".chart") == 0


def test_one_trial_without_a_gpu_on_a_phone(show):
    page = show(training_sweep(1, gpu=False), width=400, height=4000)
    assert count(page, "#host-peak .scatterlayer .point") == 1
    assert page.texts("#host-peak .xtick") == ["0"]
    assert page.texts("#attempts .annotation-text") == ["CPU"]
    assert not any("GPU" in text for text in page.texts("th, figcaption, .words"))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_five_thousand_trials(show):
    page = show(training_sweep(5000), height=400)
    assert page.texts("#position") == ["1 to 50 of 5000"]
    assert count(page, "[data-state=drawn]") == 0
    page.scroll_to("#attempts")
    assert count(page, "#attempts .barlayer .point") == 5000
    page.click("#next")
    assert column(page, "trial")[0] == "50"
    page.scroll_to("#trials")
    page.evaluate("document.querySelector('.tall').scrollTo(500, 500)")
    frame = page.box(".tall")
    assert page.box("#trial-table th:nth-child(9)")["top"] == pytest.approx(frame["top"], abs=1)
    assert page.box("#trial-table td")["left"] == pytest.approx(frame["left"], abs=1)
    page.click("#best a")
    page.wait_for("#trial[open]")
    assert page.texts("tr.best.chosen td")[0] == page.texts("#best a")[0].removeprefix("trial ")


def test_several_objectives_odd_values_and_trials_of_plain_optuna(show):
    values = [[1.0, 5.0], [2.0, 1.0], [3.0, 3.0], [math.inf, -math.inf], [math.nan, 0.0]]
    records = [
        trial(number, pair, memory=gpu_memory((number + 1) * GIB), params={"x": pair[0]})
        for number, pair in enumerate(values)
    ]
    records += [
        trial(5, [0.5, 9.0], None, state="COMPLETE", params={"x": None}),
        trial(6, None, None, state="FAIL", params={"y": 10**400}),
        trial(7, None, None, state="WAITING"),
    ]
    page = show(sweep(records, directions=["minimize", "minimize"]), height=400)
    page.scroll_to("#value-1")
    assert page.texts("#best td:first-child") == ["5", "0", "1", "3"]
    page.scroll_to("#pair-0-1")
    assert count(page, "#pair-0-1 .scatterlayer .trace:last-child .point") == 3
    assert page.texts("#outcomes .dot") == ["complete", "failed", "waiting"]
    assert column(page, "GPU peak allocated")[4:] == ["5 GiB", "unknown", "unknown", "unknown"]
    assert count(page, "#value-1 .scatterlayer .trace:first-child .point") == 3
    assert sort_by(page, "value 0") == ["0.5", "1", "2", "3", "inf", "nan", "", ""]
    assert sort_by(page, "value 0") == ["inf", "3", "2", "1", "0.5", "nan", "", ""]


def test_only_a_trial_that_breaks_a_constraint_is_said_to(show):
    records = [
        trial(0, 1.0, feasible=False),
        trial(1, None, "oom", feasible=False),
        trial(2, None, "error", error="violates a constraint, in its own words"),
    ]
    page = show(sweep(records))
    for number, is_said in enumerate([True, False, False]):
        open_trial(page, number)
        assert ("It violates a constraint." in page.texts("#trial-body p")) == is_said


def test_hostile_text_stays_text(show, tmp_path):
    hostile, name, choices = hostile_sweep(tmp_path), "<b>x</b>", ["<br>&amp;", "<i>a</i>"]
    hostile.records[:] = [
        record.model_copy(
            update={"params": record.params | {HOSTILE: HOSTILE, name: choices[record.number % 2]}}
        )
        for record in hostile.records
    ]
    page = show(dataclasses.replace(hostile, metric_names=[name]), height=400)
    page.scroll_to("#history-0")
    assert page.texts("#history-0 .ytitle") == [f"{name} (minimize)"]
    page.scroll_to("#curve-1")
    page.scroll_to("#attempts")
    page.scroll_to("#parameter-0")
    assert page.texts("#parameter-0 .xtitle") == [name]
    assert page.texts("#parameter-0 .xtick") == choices
    page.hover("#parameter-0 .scatterlayer .point")
    page.wait_for(".hovertext")
    assert "[bold red]x" in page.texts(".hovertext")[0]
    assert page.texts("h1, #findings code, #findings p") == [clean(HOSTILE)] * 3
    assert clean(HOSTILE) in page.texts("#trial-table th")
    open_trial(page, 10)
    assert "</script><img src=x" in page.texts("#trial-log")[0]
    assert "</script><img src=x" in page.texts("#trial-error")[0]
    assert clean(HOSTILE) in page.texts("#trial figcaption")
    assert page.evaluate("document.title") == f"{clean(HOSTILE)} · freshsweep"
    assert count(page, "img, a[href=x], svg a") == 0
    assert "hunter2" not in page.evaluate("document.documentElement.outerHTML")


def test_what_is_copied_is_exact_and_a_shell_reads_it_back(show, tmp_path):
    params = {
        "lr": 0.1 + 0.2,
        "n": 2**60,
        "one": 1.0,
        "on": False,
        "none": None,
        "dims": [1, "a b"],
    }
    params |= {"it's": '$(echo x) `y` "z" \\ é!', "odd": "a\nb\t\x1b'\u202e\\"}
    folder = tmp_path / "it's a $sweep"
    page = show(sweep([trial(7, 1.0, params=params, seed=1, log="log")], dir=folder))
    copies = to_copy(page, "#best")
    assert repr(json.loads(copies["JSON"])) == repr(params)
    words = " ".join(copies[label] for label in ("arguments", "folder", "replay"))
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {words}"], text=True)
    arguments = render_command(["{values}"], params, trial_dir=folder, seed=1)
    rest = [f"{folder}/trials/7", "freshsweep", "replay", str(folder), "7", ""]
    assert printed.split("\0") == arguments + rest

    open_trial(page, 7)
    assert to_copy(page, "#trial") == copies
    page.evaluate("""{
        const button = document.querySelector("#trial .to-copy button");
        window.said = new Promise(resolve => new MutationObserver(() => resolve(button.textContent))
            .observe(button, {childList: true}));
    } 0""")
    page.press("#trial .to-copy button")
    assert page.evaluate("said") == "Copied"
    go_back(page)
    page.evaluate("document.querySelector('#filter').focus()")
    page.call("Input.dispatchKeyEvent", type="keyDown", commands=["paste"])
    assert page.evaluate("document.querySelector('#filter').value") == copies["JSON"]


def test_the_filter(show):
    def sized(number, gib, seconds, outcome="complete", **params):
        memory = Memory(gpu_peak_process_bytes=int(gib * GIB))
        return trial(number, number / 3, outcome, memory=memory, duration_s=seconds, params=params)

    records = [
        sized(0, 7.9, 10, lr=0.001, batch_size=512, net="resnet18", amp=True),
        sized(1, 8, 100, lr=0.000512, batch_size=18, net="vit small", amp=False),
        sized(18, 0.5, 4000, lr=1e-5, batch_size=5120, net="resnet50", amp=None),
        sized(180, 20, 1, "oom", lr=0.0123456789, batch_size=512, time=3),
        trial(
            181, None, "stopped", retry_of=180, user_attrs={"fold": 2}, metrics={"f1": [(0, 0.5)]}
        ),
    ]
    page = show(sweep(records, metric_names=["val loss"]), height=100)
    expected = {
        "lr<0.001": [1, 18],
        "lr <= 1e-3": [0, 1, 18],
        "lr=0.0123457": [180],
        "batch_size=512": [0, 180],
        "batch_size=18,5120": [1, 18],
        "batch_size==512 and outcome!=oom": [0],
        "peak<8GiB": [0, 18],
        "peak under 8 GB": [18],
        "peak>=8g, lr<0.01": [1],
        "GPU peak in nvidia-smi > 10GiB": [180],
        "gpu_peak_in_nvidia_smi=512MiB": [18],
        "18": [18],
        "number 18": [18],
        "#1 180": [1, 180],
        "trial>=180": [180, 181],
        "val loss<0.5": [0, 1],
        "value>10": [180],
        "duration>1m30s": [1, 18],
        "time=3": [180],
        "net=resnet": [],
        "net:resnet": [0, 18],
        'net="vit small"': [1],
        "amp=false,null": [1, 18],
        "RESNET -resnet50": [0],
        "stopped retry fold=2 f1>0.4": [181],
        "lr<": [0, 1, 18, 180, 181],
    }
    assert {text: matching(page, text) for text in expected} == expected
    for text, mistake in {"lrr<1": 'no column "lrr"', "peak<8": "8GiB", "lr>x": "number"}.items():
        assert matching(page, text) == []
        assert mistake in page.texts("#mistake")[0]


def test_a_failure_is_followed_to_its_log_and_back_returns(show, tmp_path):
    whole = with_curves(training_sweep(120), 8, tmp_path)
    first, second, *rest = (r for r in whole.records if r.outcome == "error")
    whole.records[second.number] = second.model_copy(
        update={"retry_of": first.number, "user_attrs": {"folds": [1, 2]}}
        | {"metrics": {"loss": [(0, 4.0), (1, 3.0), (0, 2.0), (1, 1.0)]}}
    )
    page = show(whole, height=700)
    assert page.texts("#failures .evidence") == ["train.py:12 in objective: step(lr)"]
    page.press("#failures [data-outcome=error] a")
    failed = [str(record.number) for record in (first, second, *rest)]
    assert column(page, "trial") == failed
    place = page.evaluate("scrollY")

    page.press("#trial-table tbody td:nth-child(2)")
    page.wait_for("#trial[open]")
    assert page.texts("#trial-error") == [first.error.strip()]
    assert page.texts("#trial-log")[0].startswith("epoch 0: loss")
    assert repr(first.params["lr"]) in page.texts("#trial .pairs td")
    curves = ["reported value", "train_loss", "GPU memory", "host memory", "time"]
    assert page.texts("#trial figcaption") == curves
    page.scroll_to("#trial .chart")
    drawn = page.evaluate("document.querySelector('#trial .chart').data[0].y")
    assert drawn == pytest.approx([report.value for report in first.reports], rel=1e-4)
    assert page.texts("#trial-body a") == [str(second.number)]
    page.press("#trial-after")
    page.wait_for(f"#trial a[href='#trial-{first.number}']")
    assert "[1, 2]" in page.texts("#trial .pairs td")
    page.scroll_to("#trial .chart")
    assert count(page, "#trial figure:nth-child(2) .js-line") == 2
    go_back(page)
    assert (column(page, "trial"), page.evaluate("scrollY")) == (failed, place)

    page.press("#trial-table tbody a")
    page.wait_for("#trial[open]")
    page.call("Input.dispatchKeyEvent", type="keyDown", key="Escape", windowsVirtualKeyCode=27)
    page.wait_until("location.hash == '#trials' && !document.querySelector('#trial').open")


def test_a_phone_in_the_dark(show):
    whole = with_curves(training_sweep(30), 8)
    message = "ValueError: " + "expected_a_tensor_of_another_shape " * 6 + "END"
    whole.records.append(trial(30, None, "error", error=message))
    page = show(whole, width=390, height=700, touch=True, dark=True, fragment="#trial-30")
    assert page.box("#trial")["width"] == 390
    page.touch("#trial-close")
    page.wait_until("!document.querySelector('#trial').open")
    assert message in page.texts("#failures .message")
    cut_off = "node => node.scrollWidth > node.clientWidth + 1 && node.clientWidth"
    assert not page.evaluate(f"[...document.querySelectorAll('html, .top *')].some({cut_off})")

    page.scroll_to("#attempts")
    labels = "#attempts :is(.annotation-text, .xtick text, .xtitle, .legendtext, .barlayer .point)"
    boxes = page.evaluate(
        f"[...document.querySelectorAll('{labels}')].map(n => n.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) > 35 and count(page, "#attempts .xtick") > 2
    for a, b in itertools.combinations(boxes, 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        assert min(across, min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])) < 1

    page.scroll_to("#search")
    chart = "document.querySelector('#history-0')"
    place, extent = page.evaluate(f"[scrollY, {chart}.layout.yaxis.range]")
    page.touch("#history-0 .scatterlayer .trace:last-child .point:last-child")
    page.wait_for("#trial[open]")
    assert page.texts("#trial-title span") == ["complete, the best"]
    go_back(page)
    page.touch("#history-0", up=120)
    page.wait_until(f"scrollY > {place} + 50")
    assert page.evaluate(f"{chart}.layout.yaxis.range") == extent

    backgrounds = f"[getComputedStyle({chart}.closest('section')).backgroundColor,"
    backgrounds += f" {chart}.layout.paper_bgcolor]"
    assert page.evaluate(backgrounds) == ["rgb(26, 32, 41)"] * 2
    page.click("#theme")
    page.scroll_to("#search")
    assert page.evaluate(backgrounds) == ["rgb(255, 255, 255)"] * 2


def test_a_file_that_cannot_be_written(tmp_path):
    with pytest.raises(Refused, match="cannot write the report"):
        write_report(sweep(), tmp_path)


def test_a_population(show):
    whole = population_sweep(4, 6, trouble=0.15, outside=2, names=(HOSTILE,))
    records = whole.records
    child = next(
        one
        for one in records
        if one.values and one.parent is not None and one.params != records[one.parent].params
    )
    parent = records[child.parent]
    records[child.number] = child.model_copy(update={"findings": [MUTATION]})
    page = show(whole, height=2400)
    assert page.texts("nav a")[1:5] == ["population", "schedule", "search", "curves"]
    assert list(to_copy(page, "#best")) == ["schedule", "replay"]
    assert page.texts("#findings .advice .tag") == ["advice: mutation"]
    assert page.texts("#schedule th")[3:] == [clean(HOSTILE)]
    assert matching(page, "generation=0") == [r.number for r in records if r.generation == 0]

    page.scroll_to("#population")
    page.evaluate(
        "[...document.querySelectorAll('#family-tree .point')]"
        f".find(node => node.__data__.data === {child.number}).id = 'child'"
    )
    page.hover("#child")
    page.wait_for("#family-tree .hovertext")
    before, after = (one.params[HOSTILE] for one in (parent, child))
    [hover] = page.texts("#family-tree .hovertext")
    assert f"from trial {parent.number}" in hover and f"{before:.6g} → {after:.6g}" in hover
    page.press("#child")
    page.wait_for("#trial[open]")
    assert f"{before!r} → {after!r}" in page.texts("#trial .pairs td")
    page.click(f"#trial a[href='#trial-{parent.number}']")
    page.wait_for(f"#trial a[href='#trial-{child.number}']")
    assert count(page, "img, a[href=x]") == 0
