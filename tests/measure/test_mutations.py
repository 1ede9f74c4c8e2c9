"""The `mutation` finding on plain torch: broken code, its fix as worded, and correct code."""

import copy
import gc
import inspect
import io
import weakref
from dataclasses import dataclass

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as lrs

from freshsweep.measure.mutations import restoration
from freshsweep.measure.mutations.optimizer_watch import OptimizerWatch
from freshsweep.system.doubts import Doubts
from tests.support.segments import Fix, watched

OLD, NEW = {"lr": 0.05}, {"lr": 0.06}
STEPS = 6


def sgd(model, params):
    return optim.SGD(model.parameters(), lr=params["lr"], momentum=0.9)


def layered(model, params):
    rates = [params["lr"] * 0.1, params["lr"] * 4]
    groups = [{"params": [p], "lr": lr} for p, lr in zip(model.parameters(), rates, strict=True)]
    return optim.AdamW(groups)


def tensor_rate(model, params):
    lr = torch.tensor(params["lr"], device=model.weight.device)
    return optim.Adam(model.parameters(), lr=lr, fused=True, capturable=lr.is_cuda)


def sequential(optimizer, params):
    parts = [lrs.LinearLR(optimizer, 0.1, total_iters=8), lrs.CosineAnnealingLR(optimizer, 40)]
    return lrs.SequentialLR(optimizer, parts, [8])


SCHEDULERS = {
    "none": lambda o, p: None,
    "step": lambda o, p: lrs.StepLR(o, 4, 0.5),
    "exponential": lambda o, p: lrs.ExponentialLR(o, 0.9),
    "multiplicative": lambda o, p: lrs.MultiplicativeLR(o, lambda step: 0.9),
    "cosine": lambda o, p: lrs.CosineAnnealingLR(o, 40),
    "plateau": lambda o, p: lrs.ReduceLROnPlateau(o, factor=0.5, patience=2),
    "lambda": lambda o, p: lrs.LambdaLR(o, lambda step: min(1, step / 8)),
    "constant lambda": lambda o, p: lrs.LambdaLR(o, lambda step: 1),
    "restarts": lambda o, p: lrs.CosineAnnealingWarmRestarts(o, 4, 2),
    "one cycle": lambda o, p: lrs.OneCycleLR(o, [g["lr"] for g in o.param_groups], 40),
    "sequential": sequential,
    "chained": lambda o, p: lrs.ChainedScheduler([lrs.StepLR(o, 4), lrs.ExponentialLR(o, 0.9)]),
}


@dataclass
class Training:
    make_optimizer: object = sgd
    make_scheduler: object = SCHEDULERS["none"]
    loads_scheduler: bool = True
    schedules_late: bool = False
    compiled: bool = False
    device: str = "cpu"

    def run(self, params, checkpoint=None, fix=None, mend=None, each_step=None):
        """The checkpoint, and the groups' numbers at each step."""
        fix, model = fix or Fix(), nn.Linear(2, 1, device=self.device)
        optimizer = self.make_optimizer(model, params)
        scheduler = None if self.schedules_late else self.make_scheduler(optimizer, params)
        fix.where_built(optimizer)
        if checkpoint:
            optimizer.load_state_dict(copy.deepcopy(checkpoint["optimizer"]))
        scheduler = scheduler or self.make_scheduler(optimizer, params)
        if checkpoint:
            if scheduler and self.loads_scheduler:
                scheduler.load_state_dict(copy.deepcopy(checkpoint["scheduler"]))
            parts = getattr(scheduler, "_schedulers", None)
            fix.once_loaded(params, optimizer=optimizer, scheduler=scheduler, parts=parts)
            if mend:
                mend(optimizer, scheduler)
        step, seen = optimizer.step, []
        if self.compiled:
            step = torch.compile(lambda: optimizer.step(), backend="eager")
        for index in range(STEPS):
            model(torch.ones(1, 2, device=self.device)).sum().backward()
            if each_step:
                each_step(optimizer, index)
            seen.append(restoration.numbers_of(optimizer.param_groups))
            step()
            if scheduler:
                scheduler.step(*[1.0] * isinstance(scheduler, lrs.ReduceLROnPlateau))
        saved = {"optimizer": optimizer.state_dict()}
        return saved | {"scheduler": scheduler and scheduler.state_dict()}, seen

    def child(self, old=OLD, new=NEW, checkpoint=None, **how):
        """Its numbers at each step, and its findings."""
        checkpoint = checkpoint or self.run(old, fix=how.get("fix"))[0]
        (_, seen), findings = watched(lambda: self.run(new, checkpoint, **how), old, new)
        return seen, findings

    def assert_found_and_mended(self, old, new, names):
        """Mended, it goes on as if it had always had the new values."""
        _, findings = self.child(old, new)
        assert sorted(one.where for one in findings) == sorted(names)
        seen, remaining = self.child(old, new, fix=Fix(findings))
        assert remaining == []
        _, expected = self.run(new, self.run(new, fix=Fix(findings))[0])
        assert seen == [pytest.approx(numbers, rel=1e-5) for numbers in expected]
        return findings


def set_rates(optimizer, scheduler):
    for group in optimizer.param_groups:
        group["lr"] = NEW["lr"]


def test_the_finding_has_both_values_the_line_and_the_fix():
    lines, first = inspect.getsourcelines(Training.run)
    line = first + next(i for i, text in enumerate(lines) if "optimizer.load_state_dict" in text)
    [finding] = Training().child()[1]
    assert (finding.kind, finding.where, finding.is_leak) == ("mutation", "lr", False)
    assert finding.detail == (
        f"lr was mutated from 0.05 to 0.06, but the checkpoint that test_mutations.py:{line} loads"
        " put the optimizer's lr back to 0.05, and the trial trained with that. After the load, run"
        ' `for g in optimizer.param_groups: g["lr"] = lr`.'
    )


@pytest.mark.parametrize("make_optimizer", [sgd, layered, tensor_rate])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_rate_is_found_and_its_fix_works(make_optimizer, scheduler):
    training = Training(make_optimizer, SCHEDULERS[scheduler])
    if (make_optimizer, scheduler) == (layered, "plateau"):  # Scaled and decayed, it has no trace.
        training.make_scheduler = lambda o, p: lrs.ReduceLROnPlateau(o, patience=STEPS + 1)
    training.assert_found_and_mended(OLD, NEW, ["lr"])


@pytest.mark.gpu
@pytest.mark.parametrize("scheduler", ["none", "cosine", "lambda"])
def test_a_rate_on_the_gpu_is_found_and_no_step_waits_for_it(scheduler):
    training = Training(tensor_rate, SCHEDULERS[scheduler], device="cuda")
    training.assert_found_and_mended(OLD, NEW, ["lr"])
    checkpoint, _ = training.run(OLD)

    def captured():
        model = nn.Linear(2, 1, device="cuda")
        optimizer = tensor_rate(model, NEW)
        schedule = SCHEDULERS[scheduler](optimizer, NEW)
        optimizer.load_state_dict(checkpoint["optimizer"])
        if schedule:
            schedule.load_state_dict(checkpoint["scheduler"])
        model(torch.ones(1, 2, device="cuda")).sum().backward()
        optimizer.step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):  # Reading a tensor would spoil the capture.
            optimizer.step()
        graph.replay()
        optimizer.state_dict()

    assert [one.where for one in watched(captured, OLD, NEW)[1]] == ["lr"]


def adamw(model, params):
    groups = [{"params": [model.weight]}, {"params": [model.bias], "weight_decay": 0.0}]
    betas = (params["beta1"], 1 - params["gap"])
    return optim.AdamW(groups, params["optim.lr"], betas, weight_decay=params["wd"])


@pytest.mark.parametrize(
    "change",
    [{"wd": 0.12}, {"wd": 0.0}, {"beta1": 0.8}, {"gap": 0.02}, {"optim.lr": 0.12, "wd": 0.12}],
)
def test_other_settings_are_found_and_their_fixes_work(change):
    old = {"optim.lr": 0.1, "wd": 0.1, "beta1": 0.9, "gap": 0.01, "dropout": 0.1}
    training = Training(adamw, SCHEDULERS["lambda"])
    training.assert_found_and_mended(old, old | change | {"dropout": 0.12}, list(change))


@pytest.mark.parametrize(
    ("make_optimizer", "make_scheduler"),
    [
        (lambda m, p: optim.SGD(m.parameters(), 0.1, momentum=p["x"]), SCHEDULERS["step"]),
        (lambda m, p: optim.SGD(m.parameters(), 10 ** -p["x"]), SCHEDULERS["cosine"]),
        (lambda m, p: sgd(m, OLD), lambda o, p: lrs.StepLR(o, 8, gamma=p["x"])),
    ],
    ids=["momentum", "exponent", "gamma"],
)
def test_a_parameter_is_found_by_its_values_whatever_its_name(make_optimizer, make_scheduler):
    Training(make_optimizer, make_scheduler).assert_found_and_mended({"x": 0.5}, {"x": 0.6}, ["x"])


@pytest.mark.parametrize(("base", "peak"), [("lr", "top"), ("bottom", "lr")])
def test_both_ends_of_a_cycle_are_found(base, peak):
    def cyclic(optimizer, params):
        ends = {"bottom": 0.001, "top": 1.0} | params
        return lrs.CyclicLR(optimizer, ends[base], ends[peak], 4)

    training = Training(lambda m, p: sgd(m, {"lr": 0.3}), cyclic)
    _, findings = training.child()
    assert [one.where for one in findings] == ["lr"]
    assert training.child(fix=Fix(findings))[1] == []


@pytest.mark.parametrize("scheduler", ["lambda", "constant lambda", "restarts", "sequential"])
def test_setting_the_groups_does_not_last_where_the_scheduler_starts_from_its_base(scheduler):
    seen, [finding] = Training(sgd, SCHEDULERS[scheduler]).child(mend=set_rates)
    assert seen[-1][0, "lr", None] <= OLD["lr"]
    assert "base_lrs" in finding.detail


@pytest.mark.parametrize("scheduler", ["none", "step", "exponential", "cosine", "plateau"])
def test_setting_the_groups_is_enough_where_the_scheduler_goes_on_from_them(scheduler):
    assert Training(sgd, SCHEDULERS[scheduler]).child(mend=set_rates)[1] == []


@pytest.mark.parametrize(("scheduler", "count"), [("lambda", 0), ("restarts", 0), ("cosine", 1)])
def test_a_scheduler_that_is_not_loaded(scheduler, count):
    assert len(Training(sgd, SCHEDULERS[scheduler], loads_scheduler=False).child()[1]) == count


@pytest.mark.parametrize("scheduler", ["restarts", "step", "cosine"])
def test_a_scheduler_that_is_built_after_the_load(scheduler):
    training = Training(sgd, SCHEDULERS[scheduler], loads_scheduler=False, schedules_late=True)
    training.assert_found_and_mended(OLD, NEW, ["lr"])


@pytest.mark.parametrize("rate", [lambda step: NEW["lr"] / (step + 1), lambda step: OLD["lr"]])
def test_a_rate_that_is_set_by_hand_is_the_users_choice(rate):
    def schedule(optimizer, step):
        if step:  # As if after each step.
            optimizer.param_groups[0]["lr"] = rate(step) * 1.0

    checkpoint, _ = Training().run(OLD)
    assert Training().child(checkpoint=checkpoint, each_step=schedule)[1] == []


@pytest.mark.parametrize("scheduler", ["none", "step", "plateau"])
def test_a_checkpoint_that_is_edited_before_the_load_is_mended(scheduler):
    training = Training(sgd, SCHEDULERS[scheduler])
    checkpoint, _ = training.run(OLD)
    checkpoint["optimizer"]["param_groups"][0]["lr"] *= NEW["lr"] / OLD["lr"]
    assert training.child(checkpoint=checkpoint)[1] == []


def test_a_group_that_was_not_mended_is_found():
    def first_only(optimizer, scheduler):
        optimizer.param_groups[0]["lr"] = NEW["lr"] * 0.1

    [finding] = Training(layered).child(mend=first_only)[1]
    assert "from 0.24 to 0.2," in finding.detail


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"lr": 0.1, "batch": 32}, {"lr": 0.1, "batch": 64}),
        ({"lr": 0.1, "dropout": 0.3}, {"lr": 0.1, "dropout": 0.1}),
        ({"batch": 32}, {"batch": 64}),
        ({"dropout": 0.05}, {"dropout": 0.1}),
    ],
)
def test_a_decayed_rate_is_not_blamed_on_a_parameter_that_happens_to_fit(old, new):
    training = Training(lambda m, p: sgd(m, {"lr": 0.1}), SCHEDULERS["plateau"])
    seen, findings = training.child(old, new)
    assert (seen[0][0, "lr", None], findings) == (0.05, [])


def test_a_rate_that_is_set_to_where_the_schedule_stood_is_mended():
    training = Training(sgd, SCHEDULERS["step"])
    assert training.child({"lr": 0.12}, NEW, mend=set_rates)[1] == []


@pytest.mark.parametrize("make_optimizer", [sgd, layered])
def test_a_start_that_an_ancestor_left_is_not_blamed_on_a_later_mutation(make_optimizer):
    training = Training(make_optimizer, SCHEDULERS["step"])
    checkpoint, _ = training.run(OLD)
    assert training.child(NEW | {"p": 0.05}, NEW | {"p": 0.06}, checkpoint)[1] == []


@pytest.mark.parametrize("scheduler", ["none", "lambda", "plateau"])
def test_a_checkpoint_may_hold_a_grandparents_value(scheduler):
    training = Training(sgd, SCHEDULERS[scheduler])
    checkpoint, _ = training.run(OLD, training.run({"lr": 0.7})[0])
    [finding] = training.child(checkpoint=checkpoint)[1]
    assert "from 0.05 to 0.06" in finding.detail


def trained(optimizer):
    for weight in optimizer.param_groups[0]["params"]:
        weight.grad = torch.ones_like(weight)
    optimizer.step()
    return optimizer


def resumed(lr, saved_lr):
    optimizer = sgd(nn.Linear(2, 1), {"lr": lr})
    optimizer.load_state_dict(sgd(nn.Linear(2, 1), {"lr": saved_lr}).state_dict())
    return optimizer


def test_each_of_several_optimizers_is_judged():
    def segment():
        generator, critic = resumed(0.12, 0.1), resumed(0.24, 0.2)
        generator.param_groups[0]["lr"] = 0.12
        trained(generator), trained(critic)

    _, findings = watched(segment, {"g_lr": 0.1, "d_lr": 0.2}, {"g_lr": 0.12, "d_lr": 0.24})
    assert [one.where for one in findings] == ["d_lr"]


def test_an_optimizer_that_never_trains_or_returns_to_the_trials_own_state_is_fine():
    def segment():
        resumed(0.06, 0.05).state_dict()
        optimizer = resumed(0.06, 0.05)
        set_rates(optimizer, None)
        trained(optimizer)
        trained(resumed(0.06, 0.006))

    assert watched(segment, OLD, NEW)[1] == []


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_whole_optimizer_that_is_unpickled(is_mended):
    file = io.BytesIO()
    torch.save(sgd(nn.Linear(2, 1), OLD), file)

    def segment():
        optimizer = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        if is_mended:
            set_rates(optimizer, None)
        trained(optimizer)

    assert len(watched(segment, OLD, NEW)[1]) == (not is_mended)


def test_a_parameter_that_the_objective_suggests_late_is_known_at_the_end():
    params = {}

    def segment():
        params.update(NEW)
        trained(resumed(0.06, 0.05))

    assert [one.where for one in watched(segment, OLD, params)[1]] == ["lr"]


def test_a_compiled_step_is_judged_as_the_optimizer_is_saved():
    def adam(model, params):
        return optim.Adam(model.parameters(), torch.tensor(params["lr"]))

    checkpoint, _ = Training(adam, SCHEDULERS["exponential"]).run(OLD)
    training = Training(adam, SCHEDULERS["exponential"], compiled=True)
    try:
        _, findings = training.child(checkpoint=checkpoint)
        assert [one.where for one in findings] == ["lr"]
        assert training.child(checkpoint=checkpoint, fix=Fix(findings))[1] == []
    finally:
        torch.compiler.reset()


def test_it_adds_nothing_to_what_is_compiled():
    class Plain(optim.Optimizer):  # torch's own steps break the graph on purpose.
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data.sub_(self.param_groups[0]["lr"])

    def graphs():
        seen = []
        optimizer = Plain([nn.Parameter(torch.ones(2))], NEW)
        optimizer.load_state_dict(Plain([nn.Parameter(torch.ones(2))], OLD).state_dict())

        @torch.compile(backend=lambda graph, _: seen.append(graph.code) or graph, fullgraph=True)
        def step():
            optimizer.step()

        step(), step()
        torch.compiler.reset()
        return seen

    assert watched(graphs, OLD, NEW)[0] == graphs() != []


def patched_places():
    return [dict(vars(kind)) for kind in (optim.Optimizer, lrs.LRScheduler, lrs.ReduceLROnPlateau)]


def test_it_keeps_nothing_alive_and_leaves_nothing_behind():
    before = patched_places()

    def segment():
        optimizer = resumed(0.06, 0.05)
        scheduler = lrs.StepLR(optimizer, 1)
        weight = trained(optimizer).param_groups[0]["params"][0]
        watchers = [weakref.ref(one) for one in (optimizer, scheduler, weight)]
        del optimizer, scheduler, weight
        gc.collect()
        assert [watcher() for watcher in watchers] == [None] * 3
        return resumed(0.06, 0.05)

    optimizer, findings = watched(segment, OLD, NEW)
    assert len(findings) == 1
    assert patched_places() == before
    assert not (optimizer._optimizer_step_post_hooks or optimizer._optimizer_state_dict_pre_hooks)


@pytest.mark.parametrize("parents", [{}, NEW])
def test_a_trial_without_a_mutation_is_not_watched(parents):
    before = patched_places()
    assert watched(patched_places, parents, NEW) == (before, [])


def test_a_failure_is_a_doubt_and_the_trial_goes_on(monkeypatch):
    monkeypatch.delattr(restoration.Restoration, "stepped")
    doubts = Doubts()
    watch = OptimizerWatch(OLD, lambda: NEW, doubts)
    watch.start()
    try:
        optimizer = trained(trained(resumed(0.06, 0.05)))
    finally:
        findings = watch.stop()
    assert (findings, len(optimizer.state), len(doubts)) == ([], 2, 1)
    assert "AttributeError" in doubts[0]
