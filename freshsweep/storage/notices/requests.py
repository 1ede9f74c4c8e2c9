"""Requests to a study's driver. Each has an attribute of its own, so no two writers collide."""

import secrets
import socket
import time
from collections.abc import Container, Mapping
from typing import Any, Literal

import optuna
from pydantic import ConfigDict, Field, ValidationError

from freshsweep.model.record import Frozen
from freshsweep.storage.optuna_compat import storage_of, study_id, system_attrs_of

PREFIX = "freshsweep.request."
MADE_FOR = "freshsweep.request"
"""The system attribute of a trial that a request has made. By it, none is made twice."""


class SweepRequest(Frozen):
    """The driver writes it again, with its answer, once it has been carried out."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    action: Literal["stop", "drain", "stop_trial", "set", "add", "retry"]
    numbers: list[int] = []
    values: dict[str, Any] = {}
    host: str = Field(default_factory=socket.gethostname)
    driver_started: float | None = None
    """Names the run that is to stop. A later one must not."""
    answer: str | None = None
    is_refused: bool = False


def post(study: optuna.Study, request: SweepRequest) -> str:
    """Gives its key. Keys sort by time."""
    key = f"{PREFIX}{time.time_ns():020}-{secrets.token_hex(4)}"
    storage_of(study).set_study_system_attr(study_id(study), key, request.model_dump_json())
    return key


def requests_in(attrs: Mapping[str, Any], known: Container[str] = ()) -> dict[str, SweepRequest]:
    """Oldest first. One that only a later freshsweep understands is left for that."""
    found = {}
    for key in sorted(key for key in attrs if key.startswith(PREFIX) and key not in known):
        try:
            found[key] = SweepRequest.model_validate_json(attrs[key])
        except ValidationError:
            continue
    return found


def requests_of(study: optuna.Study) -> dict[str, SweepRequest]:
    return requests_in(system_attrs_of(study))


def unanswered(study: optuna.Study) -> list[SweepRequest]:
    """Those that a driver will still carry out."""
    open_ones = (one for one in requests_of(study).values() if one.answer is None)
    return [one for one in open_ones if one.action not in ("stop", "drain")]
