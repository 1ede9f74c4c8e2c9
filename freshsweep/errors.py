"""The errors that freshsweep raises on purpose."""

import signal

from freshsweep.passwords import redact


class FreshsweepError(Exception):
    """An error whose message is complete: the command line prints it with no traceback."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class Refused(FreshsweepError):
    """The request cannot be carried out as it stands. No trial was spent."""

    exit_status = 2


class ConfigError(Refused, ValueError):
    """A config file, an override or a setting is wrong."""


class Halted(FreshsweepError):
    """The sweep stopped early. Finished trials are stored, and the same command resumes it."""


class TrialError(FreshsweepError):
    """A trial's exception, as text, where the exception itself cannot reach the caller."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM stopped the sweep."""

    def __init__(self, signum: int) -> None:
        super().__init__(signal.Signals(signum).name)
        self.exit_status = 128 + signum
