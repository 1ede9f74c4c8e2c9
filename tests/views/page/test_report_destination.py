"""A report replaces only a page."""

import os
import resource
import shutil
import tempfile
from pathlib import Path

import pytest

from freshsweep import Refused
from freshsweep.views.page.report import write_report
from tests.support.sample_sweeps import sweep

FORMAT_1 = Path(__file__).parents[2] / "stored/format-1"
START = b"<!DOCTYPE html>"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """The database lies outside the sweep's folder, behind a link, and under a page's name."""
    monkeypatch.chdir(tmp_path)
    filled = "data/real.html s/sweep.json s/driver.log s/trials/0/plot.html"
    empty = "data/real.html.1a2b3c4d.driver s/import.log s/trials/0/log.txt code/__init__.py"
    for name in (*filled.split(), *empty.split(), "old.HTML", "s.yaml", "train.py", "other.db"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("" if name in empty else "precious")
    for link, target in {"db": "data/real.html", "soft.html": "train.py", "alias": "s"}.items():
        Path(link).symlink_to(target)
    Path("dangling.html").symlink_to("data/real.html-wal")
    Path("hard.html").hardlink_to("data/real.html")
    return lambda output: write_report(sweep(dir=tmp_path / "s"), Path(output), tmp_path / "db")


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "output",
    [
        *("db", "data/real.html", "hard.html", "s/../data/real.html", "dangling.html"),
        *("data/real.html-wal", "data/real.html-journal", "data/real.html-wal/a.html"),
        *("data/real.html.1a2b3c4d.driver", "data/real.html.lock", "other.db", "other.db-wal"),
        *("s/sweep.json", "alias/sweep.json", "s/study.db", "s/preload.json"),
        *("s/driver.log", "s/driver.log.1", "s/import.log"),
        *("s/trials/0/log.txt", "s/trials/0/plot.html", "alias/trials/1/log.txt"),
        *("s.yaml", "train.py", "soft.html", "code/__init__.py"),
    ],
)
def test_what_is_not_a_page_is_left_alone(write, output):
    before = files()
    with pytest.raises(Refused, match="Name another file"):
        write(output)
    assert files() == before


@pytest.mark.parametrize(
    "output", ["s/report.html", "old.HTML", "new/folder/page", "db.html", "s/trials/0/new.html"]
)
def test_a_page_or_a_new_path_is_written_and_written_again(write, output):
    for _ in range(2):
        write(output)
        assert Path(output).read_bytes().startswith(START)


def test_a_link_to_a_page_and_the_pages_mode_are_kept(write):
    Path("latest").symlink_to("old.HTML")
    Path("old.HTML").chmod(0o640)
    write("latest")
    assert Path("latest").is_symlink() and Path("old.HTML").read_bytes().startswith(START)
    assert Path("old.HTML").stat().st_mode & 0o777 == 0o640


def test_an_empty_file_of_mktemp_or_of_a_shell_is_written(write):
    with tempfile.NamedTemporaryFile() as temporary, open("opened", "w+b") as opened:
        write(temporary.name)
        write(f"/dev/fd/{opened.fileno()}")
        write(os.devnull)
        assert Path(temporary.name).read_bytes().startswith(START)
        assert opened.read().startswith(START)


def test_a_failed_write_leaves_the_old_page_whole(write):
    before, limits = files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(Refused, match="File too large"):
            write("old.HTML")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files() == before


def test_the_command_spares_the_database_and_gives_stdout_only_the_page(cli):
    folder = shutil.copytree(FORMAT_1, cli.folder / "s")
    done = cli("report", "s", "--output", "s/study.db")
    assert done.returncode == 2 and "the sweep's own files" in done.stderr
    assert (folder / "study.db").read_bytes() == (FORMAT_1 / "study.db").read_bytes()
    with open(cli.folder / "out", "wb") as out:
        cli.ok("report", "s", "--output", "/dev/stdout", stdout=out)
    page = (cli.folder / "out").read_bytes()
    assert page.startswith(START) and page.endswith(b"</html>")
