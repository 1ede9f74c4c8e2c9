"""Where a supervisor's loop and the threads that talk to the driver meet."""

import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from freshsweep.wire.messages import Assigned, Call, Event, Order, Output, Pulse

LONGEST_POLL_S = 0.5


class Mailbox:
    def __init__(self, translate: Callable[[Event], Event] = lambda event: event) -> None:
        self._translate = translate
        self._orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._events: list[Event] = []
        self._urgent = False
        self._changed = threading.Condition()
        self.bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        """Readable when there are orders."""

    def __del__(self) -> None:
        os.close(self.bell)

    def send(self, orders: Sequence[Order]) -> None:
        for order in orders:
            self._orders.put(order)
        os.eventfd_write(self.bell, 1)

    def exchange(self, orders: Sequence[Order]) -> list[Event]:
        """Send, then wait a while for an event that the driver must act on."""
        if orders:
            self.send(orders)
        with self._changed:
            self._changed.wait_for(lambda: self._urgent, LONGEST_POLL_S)
            events, self._events, self._urgent = self._events, [], False
        return events

    def take_orders(self) -> Iterator[Order]:
        with suppress(BlockingIOError):
            os.eventfd_read(self.bell)
        while not self._orders.empty():
            yield self._orders.get()

    def holds(self, event: Event | None) -> bool:
        with self._changed:
            return any(waiting is event for waiting in self._events)

    def emit(self, event: Event) -> None:
        event = self._translate(event)
        with self._changed:
            if isinstance(event, Pulse):  # Only the latest matters.
                self._events = [old for old in self._events if not isinstance(old, Pulse)]
            self._events.append(event)
            if not _can_wait(event):
                self._urgent = True
                self._changed.notify()


def _can_wait(event: Event) -> bool:
    match event:
        case Pulse() | Output() | Assigned(meeting=None) | Call(wants_reply=False):
            return True
    return False
