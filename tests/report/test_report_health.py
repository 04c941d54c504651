import pytest

from profiling_spec.records import Loss, Op, Progress, Run, Unmatched
from profspec.analysis.report import build_report
from profspec.bundle import format
from profspec.bundle.reader import BundleReader

FILTERED = {
    "profile": {"capture_filter": {"executable_function_pattern": "shop.prcing.*"}},
    "plan": {"families": ["host_execution_events"]},
}


def ending(**fields):
    return format.json_chunk(format.EXIT, 0, 0, {"pid": 41, "exit_code": None, "signal": None} | fields)


def health_of(*data):
    return build_report([BundleReader(bundle) for bundle in data])["health"]


def test_missed_and_torn_samples_leave_a_bundle_complete(synthetic):
    health = synthetic().put(Progress(1, 0, 0, 5, 1, 0), Progress(2, 0, 0, 9, 2, 1)).report()["health"]
    assert health["complete"] and not health["problems"]
    assert [health[f"samples_{key}"] for key in ("taken", "missed", "torn")] == [9, 2, 1]


def test_drops_add_up_and_make_it_incomplete(synthetic):
    health = synthetic().put(*(Loss("queue_events", "buffer full", n) for n in (3, 4))).report()["health"]
    assert not health["complete"]
    assert health["dropped"] == [{"family": "queue_events", "cause": "buffer full", "count": 7}]


def test_what_the_profile_left_out_is_explained_and_is_no_loss(synthetic):
    bundle = synthetic().put(Loss("stack_samples", "one_in", 9, chosen=True))
    health = bundle.put(Run(1, "get", 0, 1), Run(2, "get", 0, 1, detailed=False)).report()["health"]
    assert health["complete"] and health["dropped"] == [] and health["left_out"][0]["count"] == 9
    assert "1 of 2 runs" in health["notes"][0] and "functions" in health["notes"][0]


def test_a_failed_session_gives_its_cause(synthetic):
    health = synthetic().report(status="failed", cause="the disk is full")["health"]
    assert not health["complete"] and "failed: the disk is full" in health["problems"][0]


def test_a_killed_process_is_told_from_one_that_may_still_run(synthetic):
    begun = b"".join(synthetic().pieces)
    killed, running = health_of(begun + ending(signal=9)), health_of(begun)
    assert not killed["complete"] and "killed by SIGKILL" in killed["problems"][0]
    assert not running["complete"] and "still running" in running["problems"][0]


def test_the_programs_own_failure_is_only_a_note(synthetic):
    health = health_of(synthetic().finish() + ending(exit_code=7))
    assert (health["complete"], health["problems"]) == (True, [])
    assert health["notes"] == ["the program exited with status 7"]


def test_a_filter_that_matched_nothing_lists_the_nearest_names(synthetic):
    bundle = synthetic(**FILTERED).put(Unmatched("main"), Unmatched("shop.pricing.total"))
    (problem,) = bundle.report()["health"]["problems"]
    assert "shop.prcing.*" in problem and "are 'shop.pricing.total', 'main'" in problem


def test_a_filter_that_saw_no_op_at_all_is_reported(synthetic):
    assert "no op was seen" in synthetic(**FILTERED).report()["health"]["problems"][0]


def test_a_filter_that_matched_in_one_process_is_fine(synthetic):
    parent, child = synthetic(**FILTERED).put(Unmatched("main")), synthetic(**FILTERED).put(Op("a", 0, 1))
    assert health_of(parent.finish(), child.finish())["problems"] == []


@pytest.mark.parametrize(("families", "present"), [([], set()), (["queue_events"], {"queues"})])
def test_only_what_was_captured_has_a_section(synthetic, families, present):
    report = synthetic(plan={"families": families}).report()
    assert report.keys() == {"health", "wall_ms", "processes"} | present
