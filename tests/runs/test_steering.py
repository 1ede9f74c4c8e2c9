"""One sweep, steered from the command line while it runs."""

import signal

import pytest

SLOW = """
    import os, time, freshsweep

    def objective(trial):
        act = trial.suggest_categorical("act", ["relu", "gelu"])
        if act == "gelu" and os.path.exists("bug"):
            raise NameError("gelu")
        step = 0
        while os.path.exists("slow"):
            print("step", step)
            freshsweep.report(0.5, step := step + 1)
            time.sleep(0.1)
        return len(act)
"""
SWEEP = "sweeps/steered"


def running(cli):
    records = cli.records_so_far(SWEEP)
    return [one["number"] for one in records if one["state"] == "RUNNING" and one["reports"]]


def start(cli, *keys):
    cli.write("slow.py", SLOW)
    cli.write("slow", "")
    relus = "enqueue=[" + "{act: relu}, " * 4 + "]"
    return cli.start("run", "slow.py:objective", "name=steered", "pruner=none", relus, *keys)


def test_a_sweep_is_watched_widened_stopped_and_its_failures_are_retried(cli):
    cli.write("bug", "")
    driver = start(cli, "trials=5", "parallel=1", "gpus=0")
    cli.until(lambda: running(cli) == [0])
    follower = cli.start("logs", SWEEP, 0, "--follow")
    assert "2 at once" in cli.ok("set", SWEEP, "parallel=2").stdout
    cli.until(lambda: running(cli) == [0, 1])
    assert "as trial 4" in cli.ok("add", SWEEP, "act=gelu").stdout
    [row] = [line for line in cli.ok("status", SWEEP).stdout.splitlines() if "trial 0" in line]
    _, _, step, value, _, _, unit, *_ = row.split()
    assert int(step) > 0 and (value, unit) == ("0.5", "MiB")

    assert cli.ok("stop", SWEEP, 0).stdout == "Trial 0 is stopped.\n"
    log = cli.finish(follower).stdout
    assert (
        log.startswith("step 0\n") and log == (cli.folder / SWEEP / "trials/0/log.txt").read_text()
    )
    cli.until(lambda: running(cli) == [1, 2])

    driver.send_signal(signal.SIGSTOP)
    unheard = cli.start("stop", SWEEP, 1)
    cli.until(lambda: "stop 1" in cli.ok("status", SWEEP).stdout)
    driver.kill()
    assert "No driver is running" in cli.finish(unheard).stdout

    (cli.folder / "bug").unlink()
    (cli.folder / "slow").unlink()
    cli.ok("retry", SWEEP)
    records = cli.records(SWEEP)
    outcomes = [one["outcome"] for one in records]
    assert outcomes == ["stopped", "stopped", None, None, "error", "complete"]
    assert (records[5]["retry_of"], records[5]["params"]) == (4, {"act": "gelu"})
    assert records[0]["reports"]


@pytest.mark.gpu
def test_more_trials_share_a_gpu_and_a_new_timeout_reaches_those_that_run(cli):
    driver = start(cli, "trials=4", "gpus=1", "parallel=3")
    cli.until(lambda: running(cli))
    cli.ok("set", SWEEP, "per_gpu=3")
    cli.until(lambda: running(cli) == [0, 1, 2])
    cli.ok("set", SWEEP, "trial_timeout=0.5", "per_gpu=auto")
    cli.finish(driver)
    assert [one["outcome"] for one in cli.records(SWEEP)] == ["timeout"] * 4
