"""Records and sweeps for the tests of the views."""

import dataclasses
import math
import random
from pathlib import Path

from freshsweep.model.record import Attempt, Finding, Memory, Profile, Report, TrialRecord, Worker
from freshsweep.model.sweep import Sweep
from freshsweep.system.trial_files import TrialFiles

MIB = 1024**2
GIB = 1024**3
EPOCH = 1_790_000_000.0

HOSTILE = (
    "[bold red]x[/nope] :smile: \x1b]0;title\x07\x1b[2J\x9b\u202e \udc80 é漢 %{x} "
    "</script><img src=x onerror=\"document.title='run'\"><a href='x'>link</a><b>&amp;"
)
LEAK = Finding(
    kind="memory",
    where="train.OPTIMIZERS",
    bytes=412 * MIB,
    detail="train.OPTIMIZERS keeps 412 MiB on cuda:0 after the trial (AdamW state, 24 tensors). "
    "Create the list inside the objective.",
)
ADVICE = Finding(
    kind="precision",
    where="precision",
    detail="The config says bf16, but the model computed in float32. Run it under autocast.",
)
GROWTH = Finding(
    kind="growth",
    where="GPU memory",
    bytes=96 * MIB,
    detail="GPU memory rises by 96 MiB a step. Keep loss.item() in the list, not the loss.",
)
MUTATION = Finding(
    kind="mutation",
    where="lr",
    detail="lr was mutated, but the checkpoint put the old value back. Set it after loading.",
)
STATES = {"complete": "COMPLETE", None: "RUNNING"}
STATES |= dict.fromkeys(["pruned", "oom", "skipped", "stopped"], "PRUNED")


def trial(number=0, value=None, outcome="complete", **fields):
    if value is not None:
        fields["values"] = value if isinstance(value, list) else [value]
    fields.setdefault("state", STATES.get(outcome, "FAIL"))
    return TrialRecord(number=number, outcome=outcome, **fields)


def sweep(records=(), **fields):
    defaults = {
        "name": "digits",
        "dir": Path("/data/sweeps/digits"),
        "storage": "sqlite:////data/sweeps/digits/study.db",
        "directions": ["minimize"],
    }
    return Sweep(records=list(records), **defaults | fields)


def error_text(message="name 'lr' is not defined", line=12):
    return (
        f"NameError: {message}\nTraceback (most recent call last):\n"
        f'  File "train.py", line {line}, in objective\n    step(lr)\nNameError: {message}\n'
    )


def gpu_memory(allocated, retained=0):
    reserved = int(allocated * 1.125)
    return Memory(
        host_start_bytes=300 * MIB,
        host_peak_bytes=1400 * MIB,
        host_retained_bytes=2 * MIB,
        gpu_peak_allocated_bytes=allocated,
        gpu_peak_reserved_bytes=reserved,
        gpu_peak_process_bytes=reserved + 512 * MIB,
        gpu_retained_bytes=retained,
    )


def write_log(folder, number, text):
    files = TrialFiles(folder, number)
    files.folder.mkdir(parents=True, exist_ok=True)
    files.log.write_bytes(text.encode("utf-8", "surrogateescape"))


def hostile_sweep(folder, text=HOSTILE):
    """Hostile text in every field that a user controls."""
    worker = Worker(id=text, node=text, pid=1, gpus=[text])
    outcomes = ["complete"] * 10 + ["error", "oom", None]
    records = [
        trial(
            number,
            float(number) if outcome == "complete" else None,
            outcome,
            params={text: text + str(number % 2), "url": "postgresql://me:hunter2@db/x"},
            user_attrs={text: text},
            error=f"{text}\n{text}" if outcome == "error" else None,
            log=TrialFiles.log_name(number),
            worker=worker,
            memory=gpu_memory((1 + number % 2) * GIB),
            profile=Profile(compute_dtype=text, parameters={text: 1}),
            findings=[Finding(kind="memory", where=text, detail=text)],
            reports=[Report(step=step, value=number + step) for step in range(2)],
            metrics={text: [(0, 1.0), (1, 2.0)]},
            history=[Attempt(started=EPOCH, ended=EPOCH + 1, end=outcome, worker=worker)],
        )
        for number, outcome in enumerate(outcomes)
    ]
    write_log(folder, 10, text)
    return sweep(records, name=text, dir=folder, resume_command=text)


def training_sweep(count, *, gpu=True, objectives=1):
    """Memory follows batch size and width, and ends at 20 GiB. Two trials share each GPU."""
    rng = random.Random(count)
    clocks, workers, uses = [EPOCH] * 4, list(range(4)), [0] * 4
    records = []
    for number in range(count):
        params = {
            "lr": 10 ** rng.uniform(-5, -1),
            "batch_size": rng.choice([32, 64, 128, 256, 512]),
            "width": rng.randrange(128, 1025, 32),
            "optimizer": rng.choice(["adamw", "sgd"]),
        }
        if params["optimizer"] == "sgd":
            params["momentum"] = rng.uniform(0.5, 0.99)
        size = int((400 + params["batch_size"] * params["width"] / 14) * MIB)
        score = 0.99 - 12 / params["width"] - 0.02 * (math.log10(params["lr"]) + 3) ** 2
        score -= 1 / params["batch_size"] + rng.random() / 100
        outcome = rng.choices(["complete", "pruned", "error"], [70, 27, 3 * bool(number)])[0]
        outcome = "oom" if size > 20 * GIB else outcome if number else "complete"
        seconds = rng.uniform(30, 60) if outcome == "complete" else rng.uniform(5, 15)
        leaks = params["optimizer"] == "adamw" and params["width"] > 700 and outcome != "oom"
        slot = clocks.index(min(clocks))
        worker = Worker(
            id=f"w{workers[slot]}",
            node="gpu-03",
            pid=4000 + workers[slot],
            gpus=[str(slot // 2)] if gpu else [],
            trials_before=uses[slot],
        )
        memory = gpu_memory(min(size, 20 * GIB), 412 * MIB * leaks)
        if not gpu:
            memory = Memory(
                host_start_bytes=300 * MIB,
                host_peak_bytes=300 * MIB + size // 16,
                host_retained_bytes=41 * MIB * leaks,
            )
        ended = clocks[slot] + seconds
        records.append(
            trial(
                number,
                [score, seconds, size / GIB][:objectives] if outcome == "complete" else None,
                outcome,
                params=params,
                seed=rng.randrange(2**31),
                attempts=1,
                duration_s=seconds,
                error={"error": error_text(), "oom": "CUDA out of memory."}.get(outcome),
                worker=worker,
                memory=memory,
                findings=[LEAK] * leaks + [ADVICE] * (number % 9 == 4),
                feasible=outcome != "oom",
                history=[Attempt(started=clocks[slot], ended=ended, end=outcome, worker=worker)],
            )
        )
        clocks[slot], uses[slot] = ended + 1, uses[slot] + 1
        if leaks or outcome in ("oom", "error"):
            workers[slot], uses[slot] = max(workers) + 1, 0
    directions = ["maximize", "minimize", "minimize"][:objectives]
    return sweep(records, directions=directions, target=count)


def population_sweep(size, generations, *, trouble=0.0, outside=0, names=("lr", "momentum")):
    """A loss that falls fastest as the first parameter decays. The worst quarter is replaced.

    `trouble` is the share of trials that fail, and of those that are skipped at first. Every other
    failure gets a retry. The trials `outside` the population come first.
    """
    rng, records = random.Random(size * generations), []

    def draw():
        return {name: 10 ** rng.uniform(-3, -1) for name in names} | {"optimizer": "sgd"}

    def add(outcome, params, parent=None, **place):
        fit = 1 / (1 + math.log10(params[names[0]] * (10 + 3 * place.get("generation", 0))) ** 2)
        loss = (parent.values[0] if parent else 2.3) * (1 - fit * rng.uniform(0.05, 0.2))
        number, value = len(records), loss if outcome == "complete" else None
        place |= {"params": params, "parent": parent and parent.number, "seed": number}
        error = {"error": error_text(), "skipped": "Skipped: it would not fit."}.get(outcome)
        records.append(trial(number, value, outcome, error=error, **place))
        return records[-1]

    for _ in range(outside):
        add("complete", draw())
    ranked, cutoff = [], math.ceil(size / 4)
    for generation in range(generations):
        kept, ended = {one.member: one for one in ranked[: size - cutoff]}, []
        for member in range(size):
            parent = kept.get(member) or (rng.choice(ranked[:cutoff]) if ranked else None)
            params = dict(parent.params) if parent else draw()
            if parent and member not in kept:
                for name in rng.sample(names, rng.randint(1, len(names))):
                    params[name] *= rng.choice([0.8, 1.2])
                if rng.random() < trouble:
                    add("skipped", params, parent, generation=generation, member=member)
            outcome = "error" if rng.random() < trouble else "complete"
            ended.append(add(outcome, params, parent, generation=generation, member=member))
            if outcome == "error" and len(records) % 2:
                add("complete", params, parent, generation=generation, retry_of=len(records) - 1)
        ranked = sorted((one for one in ended if one.values), key=lambda one: one.values) or ranked
    return sweep(records)


def with_curves(whole, steps, folder=None):
    """Every trial has reported and logged as far as it got. Given a folder, it has a log too."""
    rng, records = random.Random(steps), []
    for record in whole.records:
        count = steps if record.outcome == "complete" else max(steps // 4, 1)
        final = record.values[0] if record.values else rng.uniform(0.6, 0.9)
        scores = [final - 0.5 * math.exp(-6 * i / steps) - rng.random() / 100 for i in range(count)]
        grows = record.number % 17 == 5
        peak = record.memory.gpu_peak_allocated_bytes
        reports = [
            Report(
                step=step,
                value=score,
                time_s=record.duration_s * (step + 1) / count,
                host_bytes=record.memory.host_peak_bytes - rng.randrange(MIB),
                gpu_bytes=peak and (peak * (step + 1) // count if grows else peak // 2),
            )
            for step, score in enumerate(scores)
        ]
        losses = [(step, 2 * (1.01 - score)) for step, score in enumerate(scores)]
        changes = {"reports": reports, "steps": count, "metrics": {"train_loss": losses}}
        changes["findings"] = record.findings + [GROWTH] * grows
        if folder:
            lines = (f"epoch {step}: loss {loss:.6f}\n" for step, loss in losses)
            write_log(folder, record.number, "".join(lines) + (record.error or ""))
            changes["log"] = TrialFiles.log_name(record.number)
        records.append(record.model_copy(update=changes))
    return dataclasses.replace(whole, records=records, dir=folder or whole.dir)
