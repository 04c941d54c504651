import pytest

import profspec
from profspec.analysis.report import build_report
from profspec.bundle.reader import BundleReader

PROFILE = {
    "data_families": ["stack_samples", "counter_samples"],
    "counter_sets": [{"name": "time", "counters": ["cpu_time"]}],
}


def capture_rounds(folder, rounds, **output):
    """One long run around rounds of ten ops, with a flush after each round."""
    profile = {**PROFILE, "output": {"flush_interval": "1 h", **output}}
    with profspec.session(profile, output=folder / "app.pspec") as session, profspec.run("long"):
        for _ in range(rounds):
            for _ in range(10):
                with profspec.op("step"):
                    pass
            session.flush()
    return sorted(folder.iterdir())


def together(files):
    return build_report([BundleReader(file) for file in files])


def steps(report):
    return sum(op["count"] for op in report["ops"] if op["name"] == "step")


def test_each_piece_opens_alone_and_together_they_are_the_whole(tmp_path):
    files = capture_rounds(tmp_path, 12, rotate_size="4 KiB")
    assert len(files) > 2
    assert [file.name for file in (files[0], files[-1])] == ["app.000001.pspec", "app.pspec"]
    reports = [profspec.open(file).report() for file in files]
    for file, report in zip(files, reports, strict=True):
        assert report["health"]["complete"], report["health"]
        assert any("rotated" in note for note in report["health"]["notes"])
        assert [counter.name for counter in profspec.open(file).records("counter")] == ["cpu_time"]
        assert "<lost>" not in str(report)
        assert file.stat().st_mode & 0o777 == 0o600

    whole = together(reversed(files))
    assert whole["health"]["complete"]
    assert not any("rotated" in note for note in whole["health"]["notes"])
    assert steps(whole) == sum(map(steps, reports)) == 120
    assert [(run["name"], run["count"]) for run in whole["runs"]] == [("long", 1)]
    assert len(whole["processes"]) == 1
    assert whole["health"]["samples_taken"] == sum(report["health"]["samples_taken"] for report in reports)
    assert whole["wall_ms"] == pytest.approx(sum(report["wall_ms"] for report in reports), abs=0.1)


def test_a_piece_that_frees_what_an_earlier_one_allocated_has_no_negative_memory(tmp_path):
    profile = {"data_families": ["memory_events"], "memory": {"sample_bytes": 0}}
    profile["output"] = {"flush_interval": "1 h", "rotate_size": 1}
    with profspec.session(profile, output=tmp_path / "app.pspec") as session, profspec.run("long"):
        freed_later = bytearray(8_000_000)
        session.flush()
        del freed_later
        kept = bytearray(2_000_000)
    files = sorted(tmp_path.iterdir())
    first, last = (profspec.open(file).report()["memory"] for file in (files[0], files[-1]))
    whole = together(files)["memory"]
    for memory in (last, whole):
        assert memory["leaked_bytes"] == pytest.approx(len(kept), abs=500_000)
        assert memory["runs"][0]["leaked_bytes"] == pytest.approx(len(kept), abs=500_000)
        assert memory["peak_requested_bytes"] > 8_000_000
        assert min(site[key] for site in memory["sites"] for key in ("peak_bytes", "leaked_bytes")) >= 0
    assert "later pieces" in first["uncertain"][0]
    assert "lower bounds" in last["uncertain"][0]
    assert whole["uncertain"] == []


def test_a_missing_piece_between_two_is_named_as_loss(tmp_path):
    files = capture_rounds(tmp_path, 4, rotate_size=1)
    report = together([files[0], files[2]])
    assert steps(report) == 20
    assert not report["health"]["complete"]


def test_rotation_by_age(tmp_path):
    assert len(capture_rounds(tmp_path, 3, rotate_age="1 h")) == 1
    (tmp_path / "app.pspec").unlink()
    files = capture_rounds(tmp_path, 300, rotate_age="1 ms")
    assert len(files) > 1
    assert steps(together(files)) == 3000


def test_the_total_is_capped_by_deleting_only_this_sessions_oldest_pieces(tmp_path):
    earlier = tmp_path / "app.000001.pspec"
    earlier.write_text("from another day")
    files = capture_rounds(tmp_path, 100, rotate_size="4 KiB", max_total="20 KiB")
    assert earlier.read_text() == "from another day"
    files.remove(earlier)
    # After the last check, the newest piece still gains its end, and a copy of the names in its last samples.
    assert 8 * 1024 < sum(file.stat().st_size for file in files) <= 20 * 1024 + files[-1].stat().st_size
    report = together(files)
    assert report["health"]["complete"]
    assert 0 < steps(report) < 1000


@pytest.mark.parametrize("output", [{"max_total": "1 MiB"}, {"max_total": "1 MiB", "rotate_size": "2 MiB"}])
def test_a_cap_that_could_not_hold_is_invalid(output):
    with pytest.raises(profspec.InvalidProfileError, match="max_total"):
        profspec.load({**PROFILE, "output": output}, env=False)


def test_only_a_file_can_be_rotated(capture):
    with pytest.raises(profspec.UnsupportedSelectionError, match="only a file"):
        capture("stack_samples", output={"rotate_age": "1 min"}).begin()
