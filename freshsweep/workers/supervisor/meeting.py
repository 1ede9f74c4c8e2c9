"""Where the ranks of an attempt meet."""

import socket

from freshsweep.wire.messages import Launch, Meeting


def new_meeting(launch: Launch) -> Meeting:
    address = launch.address if launch.plan.parts > 1 else "127.0.0.1"
    # torch's store listens on every address, so the port must be free on all of them.
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind(("", 0))
        return Meeting(address, probe.getsockname()[1])
