"""What a storage's error means: whether to wait, and how to say it."""

from optuna.exceptions import StorageInternalError
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError, SQLAlchemyError

from freshsweep.passwords import redact
from freshsweep.system.file_trees import is_out_of_space

POOLER = (
    "its connections go through a pooler in transaction mode, such as PgBouncer's, where no lock"
    " can keep a second driver out. Connect to the server itself, or set pool_mode = session"
)
_FULL = ("is full", "No space left", "quota exceeded", "File too large", "disk I/O error")
_MYSQL_AWAY = {1040, 1047, 1053, 1152, 1158, 1159, 1160, 1161, 1184, 1203, 1205, 1213, 1226, 1290}
_MYSQL_AWAY |= {1317, 1836, 1927, 4031, *range(2000, 3000)}
"""Busy, shutting down, failing over or cut off. Its drivers call other errors operational too."""
_GRPC_AWAY = ("UNAVAILABLE", "CANCELLED", "DEADLINE_EXCEEDED")


def is_of_storage(error: BaseException) -> bool:
    known = isinstance(error, SQLAlchemyError | StorageInternalError | OSError)
    return known or _is_a(error, "RpcError", "RedisError")


def cause_of(error: BaseException) -> str:
    """The database's own words, without the statement and its values."""
    error = _inner(error)
    details = getattr(error, "details", None) if _is_a(error, "RpcError") else None
    text = str(details() if details else getattr(error, "orig", None) or error).strip()
    if text.startswith('prepared statement "_pg3_'):  # psycopg has met another client's.
        return POOLER
    return redact(" ".join(text.splitlines()[:1]) or type(error).__name__)


def is_full(error: BaseException) -> bool:
    return is_out_of_space(error) or any(words in cause_of(error) for words in _FULL)


def will_pass(error: BaseException) -> bool:
    """For a storage that has worked before."""
    if not is_of_storage(error) or is_full(error):
        return False
    inner = _inner(error)
    if _is_of_sqlite(inner):
        return is_stall(error)
    if _is_a(inner, "RpcError") and (code := getattr(inner, "code", None)):
        return code().name in _GRPC_AWAY
    away = isinstance(inner, OperationalError | InterfaceError)
    match getattr(getattr(inner, "orig", None), "args", ()):
        case [int(number), *_] if number >= 1000:
            away = number in _MYSQL_AWAY
    return away or is_stall(error) or _is_a(inner, "ConnectionError")


def is_stall(error: BaseException) -> bool:
    """For a storage that is being opened: a refusal is then more likely a wrong URL."""
    if not is_of_storage(error):
        return False
    inner, cause = _inner(error), cause_of(error)
    if _is_of_sqlite(inner):
        return "locked" in cause or "busy" in cause
    lost = isinstance(inner, DBAPIError) and inner.connection_invalidated
    return (
        lost or _is_a(inner, "TimeoutError") or "timeout expired" in cause or "timed out" in cause
    )


def _inner(error: BaseException) -> BaseException:
    while error.__cause__ is not None and isinstance(error, StorageInternalError):
        error = error.__cause__
    return error


def _is_of_sqlite(error: BaseException) -> bool:
    return "sqlite" in type(getattr(error, "orig", None)).__module__


def _is_a(error: BaseException, *names: str) -> bool:
    """By name, since gRPC and Redis need not be installed."""
    return any(cls.__name__ in names for cls in type(error).__mro__)
