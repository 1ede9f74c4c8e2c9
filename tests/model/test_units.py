import random

import pytest

from freshsweep.model.units import format_bytes, format_seconds, parse_bytes, parse_seconds


@pytest.mark.parametrize(
    ("text", "count"),
    [
        *((text, 8 * 2**30) for text in ("8GiB", "8 gib", "8Gi", "8G", " 8\xa0GiB ")),
        *(("8 gb", 8 * 10**9), ("1.5 MB", 1_500_000), (".5KiB", 512), ("1TB", 10**12)),
        *(("1_048_576", 2**20), ("1e9", 10**9), ("12 bytes", 12)),
    ],
)
def test_sizes(text, count):
    assert parse_bytes(text) == count


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *((text, 5400) for text in ("1h30m", "1h 30 min", "1.5 Hours", "01:30:00", "5_400")),
        *(("90s", 90), ("250ms", 0.25), ("2d", 172_800), ("1-00:00:01", 86_401)),
    ],
)
def test_times(text, seconds):
    assert parse_seconds(text) == seconds


@pytest.mark.parametrize("parse", [parse_bytes, parse_seconds])
@pytest.mark.parametrize("text", ["", "-1", "1,5", "GB", "nan", "inf", "1:30", "1h30", "8 xb"])
def test_what_is_neither(parse, text):
    with pytest.raises(ValueError, match="write a"):
        parse(text)


def test_formats():
    sizes = ["0 B", "0.977 KiB", "412 MiB", "-2 GiB", "3 TiB"]
    assert list(map(format_bytes, [0, 1000, 412 * 2**20, -(2**31), 3 * 2**40])) == sizes
    times = ["0s", "0.25s", "10s", "1m00s", "3m05s", "1h30m"]
    assert list(map(format_seconds, [0, 0.25, 9.99, 59.9, 185, 5400])) == times


def test_what_is_printed_can_be_typed():
    rng = random.Random(0)
    for _ in range(500):
        size, seconds = int(10 ** rng.uniform(3, 14)), 10 ** rng.uniform(-3, 6)
        assert parse_bytes(format_bytes(size)) == pytest.approx(size, rel=0.006)
        assert parse_seconds(format_seconds(seconds)) == pytest.approx(seconds, rel=0.05)
