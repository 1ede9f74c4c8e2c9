"""Taking the snapshot, and its life: it forks a template for each supervisor that asks."""

import os
import signal
import socket
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import optuna
import psutil

from freshsweep.system import node_store, processes
from freshsweep.trials.function import inherited
from freshsweep.trials.function.importing import Objective
from freshsweep.wire.channel import Channel, listen
from freshsweep.wire.node_messages import Kept
from freshsweep.workers.snapshot.detaching import detach
from freshsweep.workers.supervisor.handles import TEMPLATE

_STOPS = (signal.SIGINT, signal.SIGTERM)
_PATIENCE_S = 12.0


@contextmanager
def snapshot(
    objective: Objective, study: optuna.Study, variables: Mapping[str, str], log: Path
) -> Iterator[str]:
    """Gives its address. Take it before the run holds anything, such as the study's lock."""
    listener, address = listen()
    caller, blocked = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    try:
        with listener:
            if (pid := processes.fork_despite_threads()) == 0:
                inherited.hand_over(objective, study)
                _serve(caller, listener, variables, log)
        process = psutil.Process(pid)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    try:
        yield address
    finally:
        with suppress(psutil.Error):
            process.terminate()
            process.resume()
            process.wait(_PATIENCE_S)


def _serve(
    caller: int, listener: socket.socket, variables: Mapping[str, str], log: Path
) -> NoReturn:
    """It never returns into the caller's code."""
    try:
        processes.die_with_parent(caller, signal.SIGTERM)
        detach(variables, listener.fileno())
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        processes.import_quickly(TEMPLATE).prepare_snapshot()
        processes.adopt_orphans()
        signal.signal(signal.SIGTERM, _end)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            if channel := Channel.accept(listener):
                _fork_keeper(listener, channel, log)
    except BaseException:
        with log.open("a") as file:
            traceback.print_exc(file=file)
    finally:
        os._exit(1)


def _end(*_: object) -> NoReturn:
    processes.kill_descendants()
    node_store.remove_unheld(os.environ)
    os._exit(0)


def _fork_keeper(listener: socket.socket, channel: Channel, log: Path) -> None:
    parent = os.getpid()
    if processes.fork_despite_threads() == 0:
        listener.close()
        with suppress(OSError), log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        channel.send(Kept(os.getpid()))
        descriptor = os.dup(channel.fileno())
        channel.close()
        processes.keep(TEMPLATE, str(parent), str(descriptor), "")
    channel.close()
