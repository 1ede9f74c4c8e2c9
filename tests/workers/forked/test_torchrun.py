from freshsweep.wire.messages import Meeting, Task
from freshsweep.workers.forked import torchrun
from tests.support.messages import plan


def variables(address, parts=2):
    task = Task((4, 2), 0, b"", rank=2 * parts - 1, meeting=Meeting(address, 77))
    return torchrun.rank_variables(task, plan(parts=parts, ranks=2))


def test_a_rank_knows_its_node_and_the_interface_that_leads_to_the_first(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    found = variables("127.0.0.1")
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "GLOO_SOCKET_IFNAME")
    assert [found[name] for name in names] == ["3", "4", "1", "1", "1", "lo"]
    assert not {"NODE_RANK", "GLOO_SOCKET_IFNAME"} & variables("127.0.0.1", parts=1).keys()


def test_the_users_interface_stands(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "ib0")
    assert "GLOO_SOCKET_IFNAME" not in variables("127.0.0.1")


def test_only_torchruns_endpoint_has_an_ipv6_address_in_brackets(monkeypatch):
    monkeypatch.setattr(torchrun, "_own_place", lambda meeting: {})  # Not every machine has IPv6.
    found = variables("fd00::1")
    assert (found["MASTER_ADDR"], found["PET_RDZV_ENDPOINT"]) == ("fd00::1", "[fd00::1]:77")
