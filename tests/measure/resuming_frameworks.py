"""Prints how each framework resumes: as it comes, and with the fix that its findings name."""

import json
import shutil
import sys
from pathlib import Path

import lightning
import torch
import transformers
from accelerate import Accelerator
from torch import nn

from tests.support.segments import Fix, watched

OLD, NEW = {"lr": 0.05, "wd": 0.1}, {"lr": 0.06, "wd": 0.08}
STEPS = 3
DATA = [{"x": torch.ones(2)}] * STEPS


class Net(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)

    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}


def settings(optimizer):
    return optimizer.param_groups[0]["lr"], optimizer.param_groups[0]["weight_decay"]


def build(model, params, fix):
    optimizer = torch.optim.AdamW(model.parameters(), params["lr"], weight_decay=params["wd"])
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 0, 10)
    fix.where_built(optimizer)
    return optimizer, scheduler


def with_lightning(folder, params, fix, resumes):
    seen = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def configure_optimizers(self):
            optimizer, scheduler = build(self, params, fix)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

        def on_train_start(self):
            fix.once_loaded(params, self=self)

        def training_step(self, batch):
            seen.append(settings(self.optimizers()))
            return self.net(**batch)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1 + resumes, enable_checkpointing=False, **quiet
    )
    path = folder / "last.ckpt"
    trainer.fit(Module(), torch.utils.data.DataLoader(DATA), ckpt_path=path if resumes else None)
    trainer.save_checkpoint(path)
    return seen


def with_trainer(folder, params, fix, resumes):
    seen = []

    class Segment(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, **kwargs):
            fix.once_loaded(params, kwargs=kwargs)

        def on_step_begin(self, args, state, control, optimizer, **kwargs):
            seen.append(settings(optimizer))

        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step % STEPS == 0:
                control.should_save = control.should_training_stop = True

    args = transformers.TrainingArguments(
        folder,
        learning_rate=params["lr"],
        weight_decay=params["wd"],
        max_steps=10,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(Net(), args, train_dataset=DATA, callbacks=[Segment()])
    trainer.train(resume_from_checkpoint=resumes)
    return seen


def with_accelerate(folder, params, fix, resumes):
    accelerator, model, seen = Accelerator(cpu=True), Net(), []
    model, optimizer, scheduler = accelerator.prepare(model, *build(model, params, fix))
    if resumes:
        accelerator.load_state(folder)
        fix.once_loaded(params, optimizer=optimizer, scheduler=scheduler)
    for batch in DATA:
        seen.append(settings(optimizer))
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
        scheduler.step()
    accelerator.save_state(folder)
    return seen


def resume(segment, root):
    def child(name, fix):
        folder = shutil.copytree(root / "parent", root / name)
        return watched(lambda: segment(folder, NEW, fix, True), OLD, NEW)

    segment(root / "parent", OLD, Fix(), False)
    broken, findings = child("broken", Fix())
    mended, remaining = child("mended", Fix(findings))
    details = {one.where: one.detail for one in findings}
    return {"broken": broken, "details": details, "mended": mended, "remaining": len(remaining)}


if __name__ == "__main__":
    segments = (with_lightning, with_trainer, with_accelerate)
    print(json.dumps({s.__name__: resume(s, Path(sys.argv[1], s.__name__)) for s in segments}))
