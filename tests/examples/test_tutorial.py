"""The files and commands of docs/tutorial.md do what the page shows."""

import re
from pathlib import Path

from freshsweep import load_config

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
FILES = re.findall(r"`(\S+)`:\n\n```(?:python|yaml)\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = re.findall(r"```console\n\$ freshsweep (.*?)\n(.*?)```", PAGE, re.DOTALL)

# What the page shows that is the same on every machine.
STEADY = re.compile(
    r"Sweep .* trials finished|End of the log|epoch 4: loss|The objective leaves .*"
    r"|(?:memory|torch-flag): \S+|2 complete, 1 oom|oom: trial 1|Memory per trial"
)


def test_the_tutorial(cli):
    assert (len(FILES), len(COMMANDS)) == (4, PAGE.count("\n$ "))
    for name, text in FILES:
        cli.write(name, text)
    for command, shown in COMMANDS:
        if "already finished" in shown:  # tests/runs resumes sweeps; here the arguments must load.
            _, target, *overrides = command.split()
            assert f": {load_config(cli.folder / target, overrides).trials} trials, " in shown
            continue
        done = cli(*command.split())
        assert done.returncode == command.startswith("check"), done.stdout + done.stderr
        expected = STEADY.findall(shown)
        assert expected and set(expected) <= set(STEADY.findall(done.stdout)), done.stdout
