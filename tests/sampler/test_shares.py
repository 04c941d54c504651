"""Programs that time their own functions are the judge of the sampler's shares."""

import hashlib
import time

import pytest

pytestmark = pytest.mark.statistical


def plain_loop():
    total = 0
    for index in range(30_000):
        total += index * index


def leaf(value):
    return value


def middle(value):
    first = second = leaf(value)
    return leaf(first) + second


def short_calls():
    for index in range(12_000):
        middle(index)


class Point:
    def __init__(self, x):
        self.x = x

    def __lt__(self, other):
        return self.x < other.x


def calls_through_c():
    for index in range(2_000):
        max(map(Point, (index, 1, 2)))


def counting(limit):
    yield from (index for index in range(limit))


def generators():
    for _ in range(30):
        for _ in counting(500):
            pass


def recursion(depth=17):
    return depth < 2 or recursion(depth - 1) + recursion(depth - 2)


def unwinding():
    def fail(depth):
        if not depth:
            raise ValueError
        fail(depth - 1)

    for _ in range(300):
        try:  # noqa: SIM105
            fail(8)
        except ValueError:
            pass


def c_call_with_the_gil():
    sum(range(100_000))


def c_call_without_the_gil(block=bytes(1 << 20)):
    hashlib.md5(block)


def sampled_and_own_shares(capture, functions, seconds, rate):
    own = dict.fromkeys(functions, 0.0)
    with capture("stack_samples", sampling={"rate_hz": rate}) as session:
        began = time.perf_counter()
        while time.perf_counter() - began < seconds:
            for function in functions:
                start = time.perf_counter()
                function()
                own[function] += time.perf_counter() - start
    report = session.report()
    totals = {row["name"].rsplit(".")[-1]: row["total_ms"] for row in report["functions"]}
    sampled = [totals[function.__name__] for function in functions]
    assert (
        max(totals[name] for name in ("sampled_and_own_shares", *(f.__name__ for f in own)))
        <= report["wall_ms"]
    )
    return [each / sum(sampled) for each in sampled], [each / sum(own.values()) for each in own.values()]


@pytest.mark.parametrize(
    "functions",
    [
        (plain_loop, short_calls),
        (plain_loop, calls_through_c, generators),
        (recursion, unwinding, c_call_with_the_gil, c_call_without_the_gil),
    ],
    ids=lambda functions: functions[-1].__name__,
)
def test_each_share_is_right_within_two_points(capture, functions):
    sampled, own = sampled_and_own_shares(capture, functions, seconds=2.5, rate=4000)
    assert sampled == pytest.approx(own, abs=0.02)


def test_work_that_repeats_at_the_samplers_rate_does_not_alias(capture):
    def until(phase_ns):
        deadline = time.monotonic_ns() // 1_000_000 * 1_000_000 + phase_ns
        while time.monotonic_ns() < deadline:
            pass

    def first_quarter():
        until(250_000)

    def the_rest():
        until(1_000_000)

    sampled, own = sampled_and_own_shares(capture, (first_quarter, the_rest), seconds=1.5, rate=1000)
    assert sampled == pytest.approx(own, abs=0.08)
