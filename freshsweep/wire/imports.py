"""The messages about libraries that trials import late."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LateImport:
    """An import that no other library's import had asked for, and the process that made it."""

    name: str
    path: tuple[str, ...]
    variables: dict[str, str | None] = field(default_factory=dict, repr=False)
    """Those that differed from the template's. None means deleted."""
    argv: tuple[str, ...] = field(default=(), repr=False)


# Any process of a trial to its supervisor, on a socket that all of them inherit.


@dataclass(frozen=True)
class Noticed:
    """A library was imported in the ordinary way."""

    late: LateImport
    seconds: float


@dataclass(frozen=True)
class Clashed:
    """The trial needs these modules to run anew, and they cannot run twice in one process."""

    worker: int
    reasons: dict[str, str]
    """By module."""


# Supervisor to template, and the new template's answer.


@dataclass(frozen=True)
class ImportNews:
    """Comes with the descriptor of that socket."""


@dataclass(frozen=True)
class Preload:
    """Fork a template that has these imports ready. Comes with the descriptor of its channel."""

    template: int
    """Its number for `Kill`."""
    imports: tuple[LateImport, ...]
    refused: dict[str, str]
    """Modules that must be left to the trials, and why."""
    variables: frozenset[str]
    """Those that some process of a trial has set before an import."""


@dataclass(frozen=True)
class Preloaded:
    imports: tuple[LateImport, ...]
    """Those that may be shared, each with only the variables and arguments that it reads."""
    reasons: dict[str, str]
    """Why a module may not. If there are any, the template has ended, and another must try."""
