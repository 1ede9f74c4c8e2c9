"""transformers loads a model's code on first use, so imports at the top don't cover it."""

import tempfile

import torch
import transformers

TOKENS = torch.randint(0, 1000, (1024, 32))
DATA = [{"input_ids": row, "labels": int(row[0] % 2)} for row in TOKENS]


def objective(trial):
    config = transformers.AutoConfig.for_model(
        "bert",
        vocab_size=1000,
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=256,
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            learning_rate=trial.suggest_float("lr", 1e-5, 1e-3, log=True),
            max_steps=150,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        return transformers.Trainer(model, arguments, train_dataset=DATA).train().training_loss
