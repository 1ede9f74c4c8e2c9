"""The numbers that a `metric` pattern finds in what a program prints."""

import math
import random

import pytest

from freshsweep.trials.command.metric_reader import MetricReader

WIDE, DIGITS = r"loss: (\S+)", r"loss: ([0-9.]+)"


def read(patterns, *lines):
    """The reports, the warnings, and why the last line cannot be read."""
    warnings = []
    patterns = [patterns] if isinstance(patterns, str) else patterns
    reader = MetricReader(patterns, lambda text, _: warnings.append(text))
    reports = reader.feed("\n".join(lines).encode()) + reader.finish()
    return [report if report[1:] else report[0] for report in reports], warnings, reader.unreadable


@pytest.mark.parametrize("pattern", [WIDE, "loss: (.+)"])
@pytest.mark.parametrize(
    "text",
    [
        *("0.5", "5e-01", "+.5", "0.5,", "0.5;", "0.5)", "0.5]", "0.5}", "0.5.", "0.5...", "0.5|"),
        *("0.5%", "0.5% (5/1000)", "0.5%,", "0.5, accuracy: 0.9", "0.5,acc=0.9", "0.5 - acc: 1"),
        *("'0.5'", '"0.5",', "(0.5)", "[0.5]", "**0.5**", "0.5±0.1", "0.5 +/- 0.1", "0.5\b\b\b"),
        *("tensor(0.5000)", "tensor(0.5000, grad_fn=<MeanBackward0>)", "tensor([[0.5]])"),
        *("tensor(0.5, device='cuda:0')", "tensor([0.5], device='cuda:0')", "tensor(5.0000e-01),"),
        *("np.float64(0.5)", "array(0.5, dtype=float32)", "Array([0.5], dtype=float32)"),
        *("tf.Tensor(0.5, shape=(), dtype=float32)", "Decimal('0.5')", "metatensor(0.5)"),
        *("\x1b[1;32m0.5\x1b[0m", "\x1b[38:5:2m0.5\x1b(B\x1b[m"),
    ],
)
def test_a_number_is_read_out_of_its_wrapping(pattern, text):
    assert read(pattern, "loss: 9", f"loss: {text}") == ([9, 0.5], [], None)


def test_a_wrapped_number_keeps_its_sign_and_kind():
    texts = ["tensor(-2.)", "\N{MINUS SIGN}3,", "np.float32(-inf)", "np.int64(4)", "tensor(nan,"]
    [*numbers, nan], warnings, _ = read(WIDE, *(f"loss: {text}" for text in texts))
    assert numbers == [-2, -3, -math.inf, 4] and math.isnan(nan) and not warnings


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        *((WIDE, text) for text in ("N/A", "None", "info", "5/1000", "1.2k", "12:30", "1.2.3")),
        *((WIDE, text) for text in ("[0.5, 0.7]", "tensor([0.5, 0.7])", "[0.5 0.7]", "[2., 3.]")),
        *((WIDE, text) for text in ("exp(0.5)", "0.5,0.7", "0x1F", "0.5e", "(0.5, 1)", "0.5-0.7")),
        *(("loss: (.+)", text) for text in ("1 234.5", "0.5, 0.7", "5 / 1000")),
        *(
            (pattern, text)
            for pattern in (WIDE, DIGITS, r"loss: (\d+\.\d+)", r"loss: ([0-9.,]+)")
            for text in ("0,5", "1,234.5", "1,234", "1.234,5", "-0,5", "0,5, acc: 1")
        ),
    ],
)
def test_what_is_not_one_number_is_said_and_nothing_stands_in_for_it(pattern, text):
    reports, [warning], unreadable = read(pattern, "loss: 9.0", f"loss: {text}", "done")
    assert reports == [9] and f'"loss: {text}"' in unreadable and warning == unreadable


def test_a_later_number_makes_up_for_an_unreadable_line():
    reports, warnings, unreadable = read(WIDE, "loss: N/A", "loss: ?", "loss: 1")
    assert (reports, len(warnings), unreadable) == ([1], 1, None)


@pytest.mark.parametrize(
    ("pattern", "text", "value"),
    [
        (DIGITS, "5e-01", 0.5),
        (DIGITS, "1.5E+3,", 1500),
        (DIGITS, "-0.5", -0.5),
        (DIGITS, "inf", math.inf),
        (DIGITS, "-Infinity, acc: 1", -math.inf),
        (r"loss: ([-0-9.e]+)", "1e+20", 1e20),
        (r"loss: (\d+\.\d+)", "1e-05", 1e-5),
        (r"loss: (\d+\.\d{4}),", "-1.0000,", -1),
        (r"loss: (\d+)", "0.5", 0.5),
        (r"loss\D*([0-9.]+)", "-0.5", -0.5),
        (r"loss.*?([0-9.]+)", "inf after 3 epochs", math.inf),
        (r"loss.*([0-9.]+)", "0.53", 0.53),
        (r"loss: ([0-9.]*)", "inf", math.inf),
    ],
)
def test_a_pattern_too_narrow_for_the_last_number_is_warned_of(pattern, text, value):
    reports, warnings, unreadable = read(pattern, "loss: 9.0000,", f"loss: {text}")
    assert reports[-1] == value and unreadable is None
    assert pattern in warnings[-1] and r"group as (\S+)" in warnings[-1]


def test_a_nan_that_is_passed_over_counts_only_as_the_last_word():
    assert read(DIGITS, "loss: 2", "loss: nan", "loss: 1") == ([2, 1], [], None)
    [first, last], [warning], _ = read(DIGITS, "loss: 2", "loss: nan", "loss: NaN")
    assert first == 2 and math.isnan(last) and 'passes over "NaN"' in warning


@pytest.mark.parametrize(
    ("pattern", "line", "value"),
    [
        (r"loss-([0-9.]+)", "saved loss-0.5", 0.5),
        (r"loss -([0-9.]+)", "loss -0.5", 0.5),
        (r"([0-9.]+)e-3", "5e-3", 5),
        (r"^(\d+),", "5,3", 5),
        (r"^\d+,(\d+)", "5,3", 3),
        (r"loss,([0-9.]+)", "loss,0.5,0.9", 0.5),
        (r"^\d+,([0-9.]+)", "3,1.234,5", 1.234),
        (r"loss_([0-9.]+)\.pt", "loss_0.5.pt", 0.5),
        (DIGITS, "2026-01-02 10:00:00,123 INFO lr: 1e-5 gain: -1 norm: nan loss: 0.5s", 0.5),
        (DIGITS, "Final loss: 0.5.", 0.5),
    ],
)
def test_a_pattern_that_means_what_it_takes_is_left_alone(pattern, line, value):
    others = ["loss: information", "loss: none", "loss - nan - inf"]
    assert read(pattern, line, *others) == ([value], [], None)


def test_several_objectives_never_mix_two_reports():
    patterns = [r"a=(\S+)", r"b=(\S+)"]
    assert read(patterns, "a=?", "b=1", "a=2", "b=3")[::2] == ([(2, 3)], None)
    assert '"b=?"' in read(patterns, "a=1", "b=1", "a=2", "b=?")[2]


@pytest.mark.parametrize("pattern", [WIDE, DIGITS, r"loss: (-?\d+\.\d+)", r"loss:\D*([\d.e-]+)"])
def test_the_last_report_is_the_last_number_however_it_is_formatted(pattern):
    rng = random.Random(0)
    for _ in range(300):
        number = rng.uniform(-1, 1) * 10 ** rng.randint(-9, 20)
        text = format(number, rng.choice(["", ".3f", ".2e", ".4g", ".0e", ".1E"]))
        if text.lstrip("-").isdigit():
            continue
        reports, _, _ = read(pattern, "loss: 7.5", f"step 3 loss: {text}, lr: 1e-05")
        assert reports[-1] == float(text), text
