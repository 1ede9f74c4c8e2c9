"""How a command ends: its last words and its exit status."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperGroup

from freshsweep.errors import FreshsweepError
from freshsweep.passwords import redact
from freshsweep.views.terminal.standard_streams import GUARD


class OwnStatus(typer.Exit):
    """From a command that does more than print. It holds whether or not anyone reads the output."""


class RedactingGroup(TyperGroup):
    """An error of usage quotes the arguments, and one of those may be a storage."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := vars(error).get("message"), str):
                vars(error)["message"] = redact(message)
            raise


def exit_status(command: Callable[[], object]) -> int | str | None:
    with GUARD:
        # `print` would take a missing stderr to mean stdout.
        sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
        sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
        try:
            command()
        except SystemExit as end:
            if end.code or isinstance(end.__context__, OwnStatus):
                return end.code
        except (FreshsweepError, OSError) as error:  # Such as a full disk.
            print(f"freshsweep: {redact(str(error))}", file=sys.stderr)
            return error.exit_status if isinstance(error, FreshsweepError) else 1
        except Exception:
            print(redact(traceback.format_exc()), end="", file=sys.stderr)
            return 1
        finally:
            _flush_or_drop()
    return 128 + signal.SIGPIPE if GUARD.stdout_is_lost else 0


def _flush_or_drop() -> None:
    """What a full disk has refused must not stay in the buffer, or Python would exit with 120."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
