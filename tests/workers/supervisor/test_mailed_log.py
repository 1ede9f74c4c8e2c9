import random

import pytest

from freshsweep.orchestrator.transfer.mailed_logs import MailedLogs
from freshsweep.system.trial_files import HEAD_BYTES, TAIL_BYTES, TrialFiles
from freshsweep.wire.messages import Output
from freshsweep.workers.supervisor import mailbox, mailed_log


@pytest.mark.parametrize("size", [10, 3 << 20, (4 << 20) + 5, 30 << 20])
def test_a_mailed_log_is_the_one_that_the_node_would_write_and_no_more_travels(
    tmp_path, monkeypatch, size
):
    monkeypatch.setattr(mailbox, "LONGEST_POLL_S", 0)
    monkeypatch.setattr(mailed_log, "_PERIOD_S", 0)
    box, rng, direct = mailbox.Mailbox(), random.Random(size), TrialFiles(tmp_path / "direct", 0)
    logs = direct.open_log(2), mailed_log.MailedLog((0, 2), box)
    while size:
        size -= len(data := rng.randbytes(min(size, rng.randrange(1 << 20))))
        for log in logs:
            log.write(data)
            log.save_tail()
    assert logs[1].ending() and logs[0].ending().endswith(logs[1].ending())
    for log in logs:
        log.close()
    mail, home = box.exchange([]), MailedLogs(tmp_path)
    assert sum(len(output.data) for output in mail) <= HEAD_BYTES + 3 * TAIL_BYTES
    home.begin((0, 2))
    for output in [*mail, Output((0, 1), b"late")]:
        home.take(output)
    home.close()
    assert TrialFiles(tmp_path, 0).log.read_bytes() == direct.log.read_bytes()
