"""A supervisor's templates: the first, and the forks of it that have preloaded libraries."""

import itertools
import pickle
import signal
import socket
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from freshsweep.model.paths import SweepPaths
from freshsweep.wire.channel import Channel
from freshsweep.wire.imports import Clashed, Noticed, Preload, Preloaded
from freshsweep.wire.messages import Down, Imported, Launch, Unlisted
from freshsweep.wire.node_messages import Exited, Forked, Kept, Siblings
from freshsweep.workers.supervisor.handles import FirstTemplate, TemplateHandle, WorkerHandle
from freshsweep.workers.supervisor.import_log import ImportLog
from freshsweep.workers.supervisor.lessons import Lessons

_LEARNING_PATIENCE_S = 300.0
_LARGEST_NEWS = 1 << 18


@dataclass(frozen=True)
class _Learner:
    handle: TemplateHandle
    order: Preload
    started: float


class Templates:
    def __init__(self, launch: Launch, mail: Callable[[bytes], None]) -> None:
        self.spoilt: Imported | None = None
        """Set if each worker has to import the user's code itself."""
        self.lessons = Lessons(SweepPaths(launch.plan.dir).late_imports)
        self.news, self._inlet = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.news.setblocking(False)
        self._launch = launch
        self._ids = itertools.count()
        self.is_ready = False
        self.log = ImportLog(
            SweepPaths(launch.plan.dir).import_log, mail if launch.mails_output else None
        )
        self._first = FirstTemplate(launch, self._inlet, self.log, imports=True)
        self.current: TemplateHandle = self._first
        """The one that forks new workers."""
        self._preloaded: list[TemplateHandle] = []
        self._learner: _Learner | None = None

    @property
    def keeper_pid(self) -> int | None:
        return self._first.keeper_pid

    @property
    def is_learning(self) -> bool:
        return self._learner is not None

    def channels(self) -> list[Channel]:
        learners = [self._learner.handle] if self._learner else []
        return [template.channel for template in (self._first, *self._preloaded, *learners)]

    def fork(self) -> WorkerHandle:
        return self.current.fork(next(self._ids))

    def holds_trials_up(self) -> bool:
        """Starts a better template if one is due, and says whether trials wait for it."""
        if self._learner is None and (order := self.lessons.order(next(self._ids))):
            self._learner = _Learner(self._first.fork_template(order), order, time.monotonic())
        return self._learner is not None and self.lessons.is_urgent

    def clashed(self, worker: WorkerHandle, reasons: dict[str, str]) -> None:
        if worker.template is self.current:
            self.current = self._first
            self._dismiss_learner()
            self.lessons.clashed(reasons)

    def retire_unused(self, workers: Collection[WorkerHandle]) -> None:
        used = {self.current, *(worker.template for worker in workers)}
        for template in [template for template in self._preloaded if template not in used]:
            self._preloaded.remove(template)
            template.channel.close()

    def messages(
        self,
    ) -> Iterator[Imported | Down | Forked | Siblings | Exited | Clashed | Unlisted]:
        self.log.copy()
        self._hear_learner()
        for template in (self._first, *self._preloaded):
            template.channel.flush()
            messages = template.channel.drain()
            yield from self._clashes()  # What was sent before those is heard before them.
            for message in messages:
                if isinstance(message, Kept):
                    self._first.keeper_pid = message.keeper_pid
                elif not isinstance(message, Imported):
                    yield message
                elif message.is_shared or self.spoilt:
                    self.is_ready = True
                    if self.spoilt is None:
                        self.lessons.begin(message.code, import_is_shared=True)
                    yield self.spoilt or message
                else:
                    self._start_without_import(message)
                    return
            if template.channel.at_end and template in (self._first, *self._preloaded):
                yield self._death()

    def close(self) -> None:
        for channel in self.channels()[1:]:
            channel.close()
        self._first.close(patience_s=1.5 if self.is_ready else 0.0)
        self.news.close()
        self._inlet.close()
        self.log.close()

    def abandon(self) -> None:
        self._first.abandon()

    def _clashes(self) -> Iterator[Clashed]:
        with suppress(BlockingIOError):
            while True:
                news: Noticed | Clashed = pickle.loads(self.news.recv(_LARGEST_NEWS))
                if isinstance(news, Clashed):
                    yield news
                else:
                    self.lessons.notice(news)

    def _start_without_import(self, spoilt: Imported) -> None:
        self.spoilt = spoilt
        self.lessons.begin(spoilt.code, import_is_shared=False)
        self._first.close(patience_s=1.5)
        launch = replace(self._launch, early_template=None)
        self._first = self.current = FirstTemplate(launch, self._inlet, self.log, imports=False)

    def _hear_learner(self) -> None:
        if (learner := self._learner) is None:
            return
        seconds = time.monotonic() - learner.started
        answer: Preloaded | None = next(iter(learner.handle.channel.drain()), None)
        if answer is not None:
            self._learner = None
            self.lessons.hear(learner.order, answer, seconds)
            self._preloaded.append(learner.handle)
            if answer.reasons:
                self._preloaded.pop().channel.close()
            else:
                self.current = learner.handle
        elif learner.handle.channel.at_end or seconds > _LEARNING_PATIENCE_S:
            self._dismiss_learner()
            self.lessons.give_up()

    def _dismiss_learner(self) -> None:
        if self._learner:
            self._first.kill(self._learner.order.template, signal.SIGKILL)
            self._learner.handle.channel.close()
        self._learner = None

    def _death(self) -> Down:
        words = "" if self.is_ready else self.log.last_words()
        when = "" if self.is_ready else " while it imported the objective"
        reason = f"The template process died{when}.\n{words}".rstrip()
        return Down(reason, for_good="Fatal Python error" in words)
