"""A trial that goes on from its last epoch after a crash, a lost node or Ctrl-C."""

import digits
import optuna
import torch

import freshsweep


def objective(trial: optuna.Trial) -> float:
    train, validation = digits.loaders()
    model = digits.classifier(trial.params["width"])
    optimizer = torch.optim.Adam(model.parameters(), lr=trial.params["lr"])

    checkpoint = freshsweep.trial_dir() / "checkpoint.pt"  # It outlasts an attempt.
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["rng"])  # The shuffling goes on as if nothing had happened.
        done = state["done"]
        print(f"attempt {freshsweep.attempt()} resumes after {done} epochs")

    for epoch in range(done, digits.EPOCHS):
        digits.train_epoch(model, optimizer, train)
        accuracy = digits.accuracy(model, validation)
        state = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "rng": torch.get_rng_state(),
            "done": epoch + 1,
        }
        partial = checkpoint.with_suffix(".partial")  # A kill mid-write must spare the last one.
        torch.save(state, partial)
        partial.replace(checkpoint)
        freshsweep.report(accuracy, epoch)  # After the save, so that a node can send it home.
    return digits.accuracy(model, validation)
