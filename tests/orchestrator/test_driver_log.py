from contextlib import closing
from pathlib import Path

from freshsweep.orchestrator.driver_log import MOST_BYTES, DriverLog


def test_the_log_is_bounded_and_keeps_the_latest(tmp_path):
    with closing(DriverLog(tmp_path / "driver.log")) as log:
        for number in range(20):
            log.write("x" * (MOST_BYTES // 5) + f" {number} 100% \udc80")
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 2 * MOST_BYTES
    assert (tmp_path / "driver.log").read_text().endswith(" 19 100% \\udc80\n")


def test_a_log_that_cannot_be_written_says_nothing(tmp_path, capfd):
    for path in (Path("/dev/full"), tmp_path / "missing" / "driver.log"):
        with closing(DriverLog(path)) as log:
            log.write("Trial 0 proposed")
    assert capfd.readouterr() == ("", "")
