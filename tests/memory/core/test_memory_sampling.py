"""Sampled figures. Tolerances are at least six standard deviations, so no test needs a second try."""

import pytest

import profspec

MIB = 1 << 20


def test_sites_of_small_blocks_are_within_a_tenth_at_the_default_rate(capture, planter, site, native_rows):
    def small():
        return bytes(300)

    def medium():
        return bytes(3000)

    def native():
        planter.churn(1, 700)

    with capture("memory_events") as session:
        kept = [(small(), native(), None if index % 8 else medium()) for index in range(160_000)]
    report = session.report()
    assert report["memory"]["sample_bytes"] == 512 * 1024
    for function, truth in ((small, 333 * len(kept)), (medium, 3033 * len(kept) // 8)):
        assert site(report, function)["leaked_bytes"] == pytest.approx(truth, rel=0.1)
    rows = native_rows(session.bundle)
    assert sum(row.allocated_bytes for row in rows) == pytest.approx(700 * len(kept), rel=0.1)
    assert sum(row.allocations for row in rows) == pytest.approx(len(kept), rel=0.1)


def test_lines_that_alternate_in_step_with_the_stride_share_fairly(capture, site):
    def one():
        bytes(1024 - 33)

    def other():
        bytes(1024 - 33)

    with capture("memory_events", memory={"sample_bytes": "16 KiB"}) as session:
        for _ in range(50_000):
            one(), other()
    for function in (one, other):
        figures = site(session.report(), function)
        assert figures["allocated_bytes"] == pytest.approx(50_000 * 1024, rel=0.1)
        assert (
            abs(figures["allocated_bytes"] - 50_000 * 1024) < 3 * figures["allocated_error_bytes"] < 8 * MIB
        )


def test_short_sessions_are_unbiased(planter):
    """Each allocates a quarter of a stride, so any favour for a session's first bytes would show."""
    profile = {"data_families": ["memory_events"], "memory": {"sample_bytes": 40_000}}
    caught = 0
    with profspec.session({**profile, "memory": {"sample_bytes": "1 GiB"}}, sink=profspec.MemorySink()):
        for _ in range(160):
            with profspec.run("short", profile=profile) as run:
                planter.churn(10, 1000)
            caught += sum(row.allocated_bytes for row in run.bundle.records("memory_site") if row.native)
    assert 7 * 40_000 <= caught <= 73 * 40_000


def test_large_blocks_are_exact_and_have_no_error(capture, planter, native_bytes, native_rows):
    with capture("memory_events") as session:
        planter.churn(7, 600_001)
    assert native_bytes(session) == (7 * 600_001, 0)
    assert not any(row.estimated_bytes for row in native_rows(session.bundle))


def test_sessions_with_different_rates_each_get_their_own(capture, planter, native_bytes):
    exact, fine, coarse = (capture("memory_events", memory={"sample_bytes": n}) for n in (0, 10_000, 250_000))
    with coarse:
        planter.churn(10_000, 1000)
        with fine:
            planter.churn(10_000, 1000)
            with exact:
                planter.churn(10_000, 1000)
    assert native_bytes(exact) == (10_000_000, 0)
    assert native_bytes(fine) == (pytest.approx(20_000_000, abs=50_000), 0)
    assert native_bytes(coarse) == (pytest.approx(30_000_000, abs=1_000_000), 0)
    assert native_bytes(coarse)[0] % 250_000 == 0
