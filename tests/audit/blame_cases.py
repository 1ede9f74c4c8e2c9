"""Use of libraries that keep state of their own, and leaks that are made through them."""

from __future__ import annotations

import functools
import io
import logging
import multiprocessing
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import any_case
import matplotlib.pyplot as plt
import pandas as pd
import torch
from tokenizers import Tokenizer, models

sys.path.append(str(Path(__file__).with_name("site-packages")))

import engine
import tracker

TOKENIZER = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
POOLS: list[Any] = []


@engine.jit
def _double(value: float) -> float:
    return 2 * value


@functools.cache
def _data() -> torch.Tensor:
    time.sleep(0.05)
    return torch.ones(1 << 20)


@functools.lru_cache(maxsize=1000)
def _fibonacci(n: int) -> int:
    return n if n < 2 else _fibonacci(n - 1) + _fibonacci(n - 2)


def track(trial: Any) -> float:
    with tracker.start_run():
        tracker.log(torch.ones(3))
    return 0.0


def join_a_cluster(trial: Any) -> float:
    tracker.join_cluster()
    return 0.0


def compile_a_function(trial: Any) -> float:
    return _double(0.0)


def plot(trial: Any) -> float:
    plt.plot([1, 2])
    plt.savefig(io.BytesIO())
    plt.close()
    return 0.0


def import_a_noisy_library(trial: Any) -> float:
    import noisy  # noqa: F401

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
    return float(torch.get_default_dtype() == torch.float64)


def only_read(trial: Any) -> float:
    writer = tracker.Writer()
    writer.close()
    return float(len(TOKENIZER.encode("?").ids) + engine.get_config()["verbosity"])


def leave_a_run(trial: Any) -> float:
    tracker.start_run()
    return 0.0


def leave_a_writer(trial: Any) -> float:
    tracker.Writer()
    return 0.0


def leave_a_hook(trial: Any) -> float:
    tracker.on_step(lambda: None)
    return 0.0


def leave_a_figure(trial: Any) -> float:
    plt.plot([1, 2])
    return 0.0


def leave_a_late_session(trial: Any) -> float:
    import noisy

    noisy.connect()
    return 0.0


def leave_a_pool(trial: Any) -> float:
    POOLS.append(multiprocessing.Pool(1))
    return 0.0


def set_a_variable(trial: Any) -> float:
    os.environ.update({f"RANK_{len(POOLS)}": "0"})
    return 0.0


def set_a_level(trial: Any) -> float:
    logging.getLogger().setLevel(3)
    return 0.0


def set_a_deep_setting(trial: Any) -> float:
    tracker.set_precision(2)
    return 0.0


def set_a_pandas_option(trial: Any) -> float:
    pd.set_option("display.precision", 2)
    return 0.0


def set_a_font(trial: Any) -> float:
    plt.rcParams["font.size"] = 3
    return 0.0


def set_native_config(trial: Any) -> float:
    engine.set_config(verbosity=0)
    return 0.0


def update_native_flags(trial: Any) -> float:
    engine.config.update("enable_x64", True)
    return 0.0


def call_a_native_setter(trial: Any) -> float:
    import native_setter_case  # Its mere presence in the user's code is the doubt.

    return native_setter_case.run()


def add_a_token(trial: Any) -> float:
    TOKENIZER.add_tokens(["<new>"])
    return 0.0


def raise_a_discount(trial: Any) -> float:
    engine.step("discount")
    return 0.0


def raise_a_block_size(trial: Any) -> float:
    engine.step("block_size")
    return 0.0


def raise_a_count(trial: Any) -> float:
    engine.step("_retry_count")
    return 0.0


def is_clean(trial: Any) -> float:
    return float(any_case.auditor().audit(60, will_reuse=False).clean)


def holds_gpu(trial: Any) -> float:
    return float(any_case.auditor().audit(60, will_reuse=False).holds_gpu)


def fill_a_cache(trial: Any) -> float:
    return float(_data().sum() + _data().sum())


def fill_a_recursive_cache(trial: Any) -> float:
    return float(_fibonacci(200) % 1000 + _fibonacci.cache_info().misses)
