"""Where the ranks of an attempt meet."""

import socket

from freshsweep.wire.messages import Launch, Meeting


def new_meeting(launch: Launch) -> Meeting:
    address = launch.address if launch.plan.parts > 1 else "127.0.0.1"
    with socket.socket() as probe:
        probe.bind((address, 0))
        return Meeting(address, probe.getsockname()[1])
