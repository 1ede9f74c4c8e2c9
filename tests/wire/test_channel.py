import os
import random
import socket
from contextlib import closing

import pytest

from freshsweep.wire.channel import Channel, listen


@pytest.fixture
def sockets():
    first, second = socket.socketpair()
    with first, second:
        yield first, second


@pytest.fixture
def ends(sockets):
    return tuple(map(Channel, sockets))


def wire_form(messages):
    first, second = socket.socketpair()
    with first, second:
        for message in messages:
            Channel(first).send(message)
        return second.recv(1 << 20)


@pytest.mark.parametrize("seed", range(10))
def test_messages_arrive_whole_and_in_order_however_the_bytes_are_cut(sockets, seed):
    draw = random.Random(seed)
    messages = [draw.randbytes(draw.choice([0, 1, 7, 300])) for _ in range(20)]
    data, reader, heard = wire_form(messages), Channel(sockets[1]), []
    while data:
        data = data[sockets[0].send(data[: draw.randint(1, 40)]) :]
        heard += reader.drain()
    assert heard == messages


def test_posting_to_a_peer_that_does_not_read_never_blocks_and_loses_nothing(ends):
    writer, reader = ends
    messages, heard = [bytes([n]) * (1 << 20) for n in range(4)], []
    for message in messages:
        writer.post(message)
    assert writer.has_backlog
    while writer.has_backlog:
        heard += reader.drain()
        writer.flush()
    assert heard + reader.drain() == messages


def test_what_a_dying_peer_sent_whole_is_heard_and_its_half_message_is_not(sockets):
    sockets[0].sendall(wire_form(["whole", "cut short"])[:-3])
    sockets[0].close()
    reader = Channel(sockets[1])
    assert reader.receive() == "whole"
    with pytest.raises(EOFError):
        reader.receive()
    assert reader.at_end and reader.drain() == []


def test_a_dead_peer_fails_a_send_but_not_a_post(ends):
    ends[1].close()
    ends[0].post("anyone?")
    assert not ends[0].has_backlog
    with pytest.raises(ConnectionError):
        ends[0].send("anyone?")


def test_descriptors_travel_with_their_message_and_are_not_inherited(ends):
    outlet, inlet = os.pipe()
    ends[0].send("a pipe", [inlet])
    os.close(inlet)
    assert ends[1].receive() == "a pipe"
    with open(ends[1].take_descriptor(), "w") as passed:
        assert not os.get_inheritable(passed.fileno())
        passed.write("through")
    with open(outlet) as pipe:
        assert pipe.read() == "through"


def test_a_listener_takes_only_this_users_processes(monkeypatch):
    listener, address = listen()
    with listener, closing(Channel.connect(address)) as ours:
        with closing(Channel.accept(listener)) as accepted:
            ours.send("hello")
            assert accepted.receive() == "hello"
        with closing(Channel.connect(address)) as stranger:
            monkeypatch.setattr(os, "getuid", lambda: -5)
            assert Channel.accept(listener) is None
            assert stranger.drain() == [] and stranger.at_end
