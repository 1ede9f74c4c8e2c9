"""A trial's result depends on its parameters and its seed, never on the trials before it."""

import json
import random

import numpy as np

from tests.cases import leaks

EVERY_CASE = """
import torch
import freshsweep, leaks

def fails(trial):
    raise ValueError

def runs_out_once(trial):
    if freshsweep.attempt() == 1:
        raise torch.OutOfMemoryError("CUDA out of memory.")
    return 0.0

def objective(trial):
    torch.nn.init.normal_(weights := torch.empty(64, 64))
    trial.set_user_attr("bits", (weights @ weights).sum().item().hex())
    case, suggest = trial.params["case"], trial._suggest
    trial._suggest = lambda name, values: suggest(f"{case}.{name}", values)  # Cases share names.
    return (globals().get(case) or getattr(leaks, case))(trial)
"""


def run_cases(cli, name, order, isolation):
    cli.write("every_case.py", EVERY_CASE)
    config = {
        "objective": "every_case.py:objective",
        "space": {"case": {"choices": sorted(set(order))}},
        "enqueue": [{"case": case} for case in order],
        "trials": len(order),
        "isolation": isolation,
        "trial_seed": "same",
        "seed": 0,
        "parallel": 1,
        "gpus": 0,
        "retries": 0,
    }
    cli.ok("run", cli.write(f"{name}.json", json.dumps(config)))
    return cli.records(f"sweeps/{name}")


def test_no_leak_reaches_a_later_trial_in_either_mode_or_any_order(cli, cases):
    twice = [case for case in leaks.LEAKY for _ in range(2)]
    shuffled = random.Random(0).choices([*leaks.LEAKY, *leaks.CLEAN * 4], k=40)
    order = [*leaks.CLEAN, *leaks.CLEAN, *twice, *shuffled]
    clean = leaks.CLEAN[0]
    ending = ["fails", clean, "fails", clean, "runs_out_once"]
    *audited, _, _, failed, after, victim = run_cases(cli, "audited", order + ending, "audited")
    fresh = run_cases(cli.without_ray(), "fresh", twice, "fresh")
    assert [record["worker"]["trials_before"] for record in (failed, after, victim)] == [1, 0, 0]
    assert [attempt["end"] for attempt in victim["history"]] == ["oom", "complete"]
    for record in fresh + audited:
        assert (record["values"], record["attempts"]) == ([0.0], 1), (
            record["params"],
            record["error"],
        )
    assert len({record["user_attrs"]["bits"] for record in fresh + audited}) == 1
    assert len({record["worker"]["pid"] for record in fresh}) == len(fresh)
    for case in leaks.LEAKY.keys() - {"global_rng_seeded", "native_rng_seeded"}:
        kinds = {finding["kind"] for finding in fresh[twice.index(case)]["findings"]}
        assert leaks.LEAKY[case] in kinds, f"even the quick look of fresh names {case}"
    controls = audited[: 2 * len(leaks.CLEAN)]
    assert [record["worker"]["trials_before"] for record in controls] == list(range(len(controls)))
    assert not any(record["findings"] for record in controls)


def compared(cli, module):
    """Three trials, each in a process forked from one template."""
    cli.write("train.py", module)
    done = cli.ok("compare", "train.py:objective", "n=1,2,3", "--format", "json")
    return json.loads(done.stdout)


def test_forks_do_not_share_the_offsets_of_files_that_the_import_opened(cli):
    np.savez(cli.folder / "x.npz", a=np.arange(5))
    cli.write("lines.txt", "1\n2\n3\n4\n")
    module = """
    import numpy as np, torch
    ARCHIVE, LINES = np.load("x.npz"), open("lines.txt", "rb", buffering=0)
    LINES.readline()
    torch.set_num_threads(2)
    torch.ones(1000, 1000) @ torch.ones(1000, 1000)  # A used thread pool hangs a careless fork.

    def objective(trial):
        trial.suggest_int("n", 1, 3)
        assert (torch.ones(1000, 1000) + 1).sum() > 0
        return int(LINES.readline()) + ARCHIVE["a"].sum()
    """
    records = compared(cli, module)
    assert [record["values"] for record in records] == [[12]] * 3
    assert "import" not in {f["kind"] for record in records for f in record["findings"]}


HAZARDS = """
import multiprocessing, os, subprocess
from concurrent.futures import ThreadPoolExecutor
import numpy as np, torch
from freshsweep.workers.forked.hazards import ImportWatch

np.save("m.npy", np.zeros(1))
for opening in [
    "open('log.txt', 'a'), np.load('m.npy', mmap_mode='r')",
    "torch.zeros(1).share_memory_()",
    "multiprocessing.Value('i', 0)",
    "np.load('m.npy', mmap_mode='r+')",
    "open('out.txt', 'w')",
    "(pool := ThreadPoolExecutor(1)).submit(int).result()",
    "subprocess.Popen(['true'])",
]:
    if os.fork() == 0:
        watch, kept = ImportWatch(), eval(opening)
        print(bool(watch.hazards()), flush=True)
        os._exit(0)
    os.wait()
"""


def test_each_thing_that_forks_would_share_is_noticed(cli):
    assert cli.python("-c", HAZARDS).stdout.split() == ["False"] + ["True"] * 6


def test_such_an_import_is_repeated_in_each_worker(cli):
    module = """
    import multiprocessing
    import numpy as np, torch
    np.save("m.npy", np.zeros(1))
    TENSOR, VALUE = torch.zeros(1).share_memory_(), multiprocessing.Value("i", 0)
    MAPPED = np.load("m.npy", mmap_mode="r+")

    def objective(trial):
        trial.suggest_int("n", 1, 3)
        VALUE.value += 1
        return TENSOR.add_(1).item() * VALUE.value * np.add(MAPPED, 1, out=MAPPED)[0]
    """
    for record in compared(cli, module):
        assert record["values"] == [1.0]
        assert any(f["kind"] == "import" and "slower" in f["detail"] for f in record["findings"])


def test_an_import_that_fails_spends_no_trial(cli):
    cli.write("train.py", "import no_such_package\n")
    done = cli("run", "train.py:objective")
    assert done.returncode == 2
    assert "train.py" in done.stderr and "No module named 'no_such_package'" in done.stderr
    assert cli.records("sweeps/objective") == []
    assert cli.processes() == []


def test_an_import_that_starts_a_sweep_is_refused_by_its_line(cli):
    cli.write(
        "train.py", "import optuna\noptuna.create_study().optimize(lambda t: 0, n_trials=1)\n"
    )
    done = cli("check", "train.py:objective")
    assert done.returncode == 2
    assert "train.py:2" in done.stderr and '__name__ == "__main__"' in done.stderr
