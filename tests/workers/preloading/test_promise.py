"""Random libraries and random trials give the same output with preloading as without it."""

import random

import pytest

from tests.support.bench import Bench, module_plan
from tests.support.libraries import SLOW, install, is_preloaded

MODULES = "import atexit, os, random, sys, warnings, numpy as np, torch, base\n"
BASE = "MODE = 'a'\nREGISTRY = {}\nHOOKS = []\nclass Options:\n    level = 0\n"
READS = [
    "os.environ.get('FLAVOUR')",
    "sorted(name for name in os.environ if name.startswith('FLAV'))",
    "torch.get_default_dtype()",
    "torch.ones(1).dtype",
    "torch.is_grad_enabled()",
    "torch.backends.cudnn.benchmark",
    "torch.nn.functional.relu(torch.tensor(-1.0)).item()",
    "hasattr(torch.Tensor, 'extra')",
    "base.MODE",
    "base.Options.level",
    "base.REGISTRY.get('key')",
    "len(base.HOOKS)",
    "sys.argv[1:]",
    "os.getcwd() == '/'",
]
DRAWS = ["random.random()", "np.random.rand()", "torch.rand(1).item()", "torch.initial_seed()"]
CHANGES = [
    "os.environ['FLAVOUR'] = '{n}'",
    "os.environ.setdefault('FLAVOUR', '{n}')",
    "torch.nn.functional.relu = lambda x: x * {n}",
    "torch.Tensor.extra = {n}",
    "base.MODE = '{n}'",
    "base.Options.level += {n}",
    "base.REGISTRY['key'] = {n}",
    "base.HOOKS.append({n})",
    "warnings.filterwarnings('ignore', 'number {n}')",
]
UNSHAREABLE = [
    "torch.set_default_dtype(torch.float64)",
    "torch.set_grad_enabled(False)",
    "torch.backends.cudnn.benchmark = True",
    "torch.manual_seed({n})",
    "np.random.seed({n})",
    *DRAWS,
]
OF_TRIALS = [*CHANGES, *UNSHAREABLE, "sys.argv.append('{n}')", "os.chdir('/')"]
STATE = [*READS, *DRAWS, "base.HOOKS", "[f[1].pattern for f in warnings.filters[:2] if f[1]]"]
LIBRARIES = 12


def library(draw, number):
    lines = [MODULES, "SEEN = []"]
    for _ in range(draw.randint(1, 3)):
        kind = draw.choices(["read", "change", "import", "unshareable"], [5, 3, 2, 1])[0]
        if kind == "read":
            lines.append(f"SEEN.append({draw.choice(READS)})")
        elif kind == "import" and number:
            lines.append(f"from lib{draw.randrange(number)} import SEEN as s; SEEN += s")
        else:
            steps = UNSHAREABLE if kind == "unshareable" else CHANGES
            lines.append(draw.choice(steps).format(n=number + 1))
    return "\n".join(lines)


def trial(draw):
    lines = []
    for _ in range(draw.randint(1, 6)):
        if draw.random() < 0.35:
            lines.append(draw.choice(OF_TRIALS).format(n=draw.randint(20, 22)))
        else:
            name = f"lib{draw.randrange(LIBRARIES)}"
            lines.append(f"import {name}; print({name}.SEEN)")
    loaded = "sorted(name for name in sys.modules if name.startswith('lib'))"
    return "\n".join([*lines, *(f"print({value})" for value in (*STATE, loaded))])


def output(bench, code, seed):
    return [line for line in bench.run(code, seed).lines if not line.startswith("freshsweep:")]


def compare(folder, seed):
    draw = random.Random(seed)
    sources = {f"lib{number}": library(draw, number) for number in range(LIBRARIES)}
    variables = install(folder, base=BASE, early=SLOW, later=SLOW, **sources)
    trials = [trial(draw) for _ in range(60)]
    trials[3] += "\nimport early"
    trials[25] += "\nimport later"
    trials += trials[:4]  # Those that ran before anything was learned.
    with (
        Bench(module_plan(folder, MODULES), **variables) as learning,
        Bench(module_plan(folder, MODULES, preload=False), **variables) as plain,
    ):
        for code in trials:
            seed = draw.randrange(3)
            assert output(learning, code, seed) == output(plain, code, seed), (code, sources)
        assert not is_preloaded(plain, "early")
        return is_preloaded(learning, "early"), sum(is_preloaded(learning, n) for n in sources)


@pytest.mark.parametrize("seed", range(2))
def test_what_was_learned_changes_no_trial(tmp_path, seed):
    has_learned, libraries = compare(tmp_path, seed)
    assert has_learned and libraries >= 3
