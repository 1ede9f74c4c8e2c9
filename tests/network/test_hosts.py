"""The test hosts themselves. What the other tests show rests on these."""

import socket
import subprocess
import sys

import pytest

ECHO = """
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind((socket.gethostname(), 7))
print(flush=True)
while True:
    server.sendto(*server.recvfrom(2000))
"""
ROUND_TRIP = """
import socket, sys, time
client = socket.socket(type=socket.SOCK_DGRAM)
client.settimeout(float(sys.argv[1]))
began = time.monotonic()
client.sendto(bytes(1000), ("node1", 7))
client.recv(2000)
print(time.monotonic() - began)
"""


def test_a_host_has_its_own_name_and_files_and_no_way_out(network, tmp_path):
    for name in ("project/train.py", "project/data/rows", "other/file"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    blind = network.add(hides=[tmp_path / "project"], sees=[tmp_path / "project/data"])
    seeing = network.add()
    assert [host.run("hostname") for host in network.hosts] == ["home\n", "node1\n", "node2\n"]
    assert socket.gethostname() != "node2"

    def files(host):
        found = subprocess.check_output([*host.prefix, "find", "-type", "f"], cwd=tmp_path)
        return sorted(found.decode().split())

    assert files(blind) == ["./other/file", "./project/data/rows"]
    assert files(seeing) == files(network.home) == [*files(blind), "./project/train.py"]
    private = blind.run("mktemp", "-p", "/tmp").strip()
    assert [host.path(private).exists() for host in network.hosts] == [False, True, False]
    assert [line.split()[0] for line in blind.run("ip", "route").splitlines()] == ["10.77.0.0/24"]
    assert network.switch.run("ip", "route") == ""


def test_a_link_is_delayed_cut_and_healed_and_a_host_is_killed(network):
    def round_trip(patience_s=60):
        return float(network.home.run(sys.executable, "-c", ROUND_TRIP, patience_s))

    node = network.add()
    command = [*node.prefix, sys.executable, "-c", ECHO]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as echo:
        try:
            echo.stdout.readline()
            round_trip()
            assert min(node.received(), node.sent()) > 1000
            node.delay(100)
            assert round_trip() >= 0.2
            node.cut()
            with pytest.raises(RuntimeError, match="timed out"):
                round_trip(0.5)
            node.delay(0)
            node.heal()
            round_trip()
        finally:
            node.kill()
    assert echo.returncode == -9 and not node.processes()
