"""Sweeping a program rather than a function."""

import json
import sys

import pytest

MIB = 1 << 20
SCRIPT = r"""
import argparse, json, os, sys, time

parser = argparse.ArgumentParser()
parser.add_argument("--how")
parser.add_argument("--text")
parser.add_argument("--flag", action="store_true")
parser.add_argument("--off", action="store_true")
parser.add_argument("--net", type=json.loads)
parser.add_argument("--trial", type=int)
parser.add_argument("--out")
args = parser.parse_args()
assert __name__ == "__main__"
got = [args.text, args.flag, args.net, args.trial, "torch" in sys.modules]
json.dump(got, open(f"{args.out}/got", "w"))
if args.how == "good":
    block = b"x" * (200 << 20)
    time.sleep(3)
    print("\rloss=0.9\rloss=tensor(0.2),\rloss=0.4", end="")
elif args.how == "bad":
    print("\r 10%| loss=50", end="", flush=True)
    time.sleep(600)
elif args.how == "reports":
    import freshsweep
    freshsweep.report(0.3)
    freshsweep.report(70)
elif args.how == "silent":
    print("no metric here")
elif args.how == "unreadable":
    print("loss=0.1\nloss=0,5")
elif args.how == "fails":
    print("loss=?")
    sys.exit("it went wrong")
elif args.how == "crashes":
    os.abort()
elif args.how == "oom":
    raise RuntimeError("CUDA out of memory. Tried to allocate 1 GiB")
else:
    time.sleep(600)
"""
TEXT = "a b; $(touch gotcha) 'q' {seed} \\ é"
NET = {"layers": [8, 8], "bias": False, "norm": None}
OUTCOMES = {
    "good": "complete",
    "bad": "pruned",
    "reports": "pruned",
    "silent": "invalid",
    "unreadable": "invalid",
    "fails": "error",
    "crashes": "crashed",
    "oom": "oom",
    "hangs": "timeout",
}


@pytest.mark.parametrize(
    ("program", "forked"),
    [(["python", "-m", "train"], True), (["./run.sh"], False)],
    ids=["forked", "executed"],
)
def test_a_command_has_the_outcomes_and_records_of_a_function(cli, program, forked):
    cli.write("train.py", SCRIPT)
    cli.write("run.sh", f'#!/bin/sh\nexec {sys.executable} train.py "$@"\n').chmod(0o755)
    hows = list(OUTCOMES)
    config = {
        "command": [*program, "{args}", "--trial={trial}", "--out={trial_dir}"],
        "metric": r"loss=(\S+)",
        "result": "best",
        "space": {
            "how": {"choices": hows},
            "text": {"choices": [TEXT]},
            "flag": {"choices": [True]},
            "off": {"value": False},
            "net": {"value": NET},
        },
        "sampler": "grid",
        "pruner": {"name": "threshold", "upper": 10},
        "trial_timeout": 10,
        "retries": 0,
        "parallel": 9,
        "gpus": 0,
    }
    said = cli.ok("run", cli.write("s.json", json.dumps(config))).stderr
    assert said.count("Warning: {args} leaves out off=false") == 1
    assert said.count("Warning: In trial") == 1 and "UserWarning" not in said
    records = {record["params"]["how"]: record for record in cli.records("sweeps/s")}
    assert {how: r["outcome"] for how, r in records.items()} == OUTCOMES
    assert records["good"]["values"] == [0.2]
    memory = records["good"]["memory"]
    assert memory["host_peak_bytes"] - memory["host_start_bytes"] == pytest.approx(
        200 * MIB, rel=0.2
    )
    got = json.loads((cli.folder / "sweeps/s/trials/0/got").read_text())
    assert got == [TEXT, True, NET, 0, forked] and records["good"]["params"]["net"] == NET
    assert '"loss=0,5"' in records["unreadable"]["error"]
    assert "it went wrong" in records["fails"]["error"]
    assert "no metric here" in records["silent"]["error"]
    assert cli.processes() == [] and not (cli.folder / "gotcha").exists()


def test_report_does_nothing_outside_a_sweep(cli):
    code = "import sys, freshsweep; freshsweep.report(1.0); print('optuna' in sys.modules)"
    assert cli.python("-c", code).stdout == "False\n"
