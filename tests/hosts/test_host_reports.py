"""Reports over bundles that are written by hand, so that each true answer is exact."""

import io

import pytest

from profiling_spec.records import ClockOffset, Module, Run, Sample
from profspec.analysis.clocks import Clocks
from profspec.analysis.report import build_report
from profspec.analysis.scope import Scope
from profspec.bundle.reader import BundleReader
from profspec.bundle.writer import BundleWriter
from profspec.output.terminal.render import print_report

MS = 10**6
HOUR = 3_600_000 * MS
COLLECTIVE = "torch.distributed.distributed_c10d.all_reduce"


class Host:
    def __init__(self, name, *, began=0, wall_clock=HOUR * 100, families=("stack_samples",), **begin):
        self.chunks, self.now, self.runs = [], began, 0
        self.writer = BundleWriter(self.chunks.append)
        times = {"began": began, "began_unix_ns": wall_clock}
        self.writer.begin({"pid": 7, "host": name, "plan": {"families": families}, **times, **begin})

    def spend(self, ms, function, state="blocked", run=0):
        self.now += ms * MS
        stack = self.writer.stack([(self.writer.function(function), 1)])
        self.writer.add(Sample(self.now, ms * MS, 0, stack, state, thread=7, run=run))

    def step(self, work_ms, wait_ms, sampled=True, parent=0):
        start, self.runs = self.now, self.runs + 1
        if sampled:
            self.spend(work_ms, "app.load", run=self.runs)
            self.spend(wait_ms, COLLECTIVE, run=self.runs)
        self.now = start + (work_ms + wait_ms) * MS
        self.writer.add(Run(self.runs, "step", start, self.now - start, parent, thread=7))
        return self

    def measured(self, peer, offset, error):
        self.writer.add(ClockOffset(f"{peer.writer.stream:x}", self.now, offset, error))

    def reader(self):
        self.writer.end({"status": "ok", "time": self.now})
        return BundleReader(b"".join(self.chunks))


def rank(number, world_size=3, attempt=0, **rest):
    return Host(
        f"node{number}", torchrun={"rank": number, "world_size": world_size, "attempt": attempt}, **rest
    )


def report_of(*hosts):
    return build_report([host.reader() for host in hosts])


def text_of(report):
    print_report(report, file := io.StringIO())
    return " ".join(file.getvalue().split())


def test_the_straggler_is_the_rank_that_waited_least_whatever_the_clocks_say():
    report = report_of(
        rank(0).step(10, 90).step(50, 1).step(50, 2),
        rank(1, wall_clock=HOUR).step(99, 1).step(11, 40).step(51, 1),
        rank(2, began=HOUR).step(20, 80).step(11, 40).step(50, 2),
    )
    steps = report["job"]["steps"]
    assert [(step.get("straggler"), step.get("late_ms")) for step in steps] == [
        (1, 84),
        (0, 39),
        (None, None),
    ]
    assert steps[0]["wait_ms"] == {"0": 90, "1": 1, "2": 80}
    assert [(row["wait_ms"], row["straggled"]) for row in report["job"]["ranks"]] == [
        (93, 1),
        (42, 1),
        (122, 0),
    ]
    assert "0 100 ms rank 1 84.0 ms step" in text_of(report)


def test_a_rank_that_is_late_before_its_step_has_the_shortest_step_and_is_the_straggler():
    job = report_of(rank(0, 2).step(10, 90), rank(1, 2).step(10, 1))["job"]
    assert job["steps"][0]["straggler"] == 1


def test_a_delay_counts_once_though_the_epoch_around_it_shows_it_too():
    hosts = rank(0, 2).step(10, 90, parent=9), rank(1, 2).step(99, 1, parent=9)
    for host in hosts:
        host.writer.add(Run(9, "epoch", 0, host.now, thread=7))
    job = report_of(*hosts)["job"]
    assert {step["name"]: step["straggler"] for step in job["steps"]} == {"step": 1, "epoch": 1}
    assert (job["ranks"][1]["straggled"], job["ranks"][1]["late_ms"]) == (1, 89)


def test_each_restart_has_its_own_steps():
    first = rank(0, 2).step(10, 90), rank(1, 2).step(99, 1)
    second = rank(0, 2, attempt=1).step(99, 1), rank(1, 2, attempt=1).step(10, 90)
    steps = report_of(*first, *second)["job"]["steps"]
    assert [(step["attempt"], step["step"], step["straggler"]) for step in steps] == [(0, 0, 1), (1, 0, 0)]


def with_gpu(host):
    host.writer.add(Module("libcuda.so.1", "/usr/lib/libcuda.so.1", native=True))
    return host


def starting_gpu(host):
    host.spend(100, "torch.cuda._lazy_init")
    return host


@pytest.mark.parametrize(
    ("other", "note"),
    [
        (lambda: starting_gpu(rank(1, 2)).step(99, 1), "GPU"),
        (lambda: rank(1, 2).step(10, 90, sampled=False), "too few samples"),
        (lambda: rank(0, 2).step(99, 1), "a rank is here twice"),
        (lambda: with_gpu(rank(1, 2).step(99, 1)), "GPU"),
        (lambda: rank(1, 2).step(99, 1).step(99, 1).step(99, 1), "different numbers of runs"),
        (lambda: Host("bystander"), "only 1 of 2 ranks"),
    ],
)
def test_no_straggler_is_named_on_poor_evidence_and_the_report_says_why(other, note):
    report = report_of(rank(0, 2).step(10, 90), other())
    assert not [step for step in report["job"].get("steps", ()) if "straggler" in step]
    assert note in text_of(report)


def test_without_samples_ranks_are_labelled_and_their_waits_are_absent():
    job = report_of(rank(0, families=()).step(1, 1, sampled=False))["job"]
    assert job["ranks"] == [{"rank": 0, "attempt": 0, "host": "node0", "pid": 7}]
    assert "stack_samples" in job["notes"][0]


def test_without_a_channel_the_report_says_that_wall_clocks_are_trusted():
    report = report_of(Host("a"), Host("b", began=HOUR))
    assert sorted(row["aligned_by"] for row in report["clocks"]) == ["reference", "wall_clock"]
    assert not any("error_ms" in row for row in report["clocks"])
    assert "trusted" in text_of(report)


def test_containers_on_one_kernel_share_a_clock():
    assert "clocks" not in report_of(Host("a", clock="1"), Host("b", clock="1"))


@pytest.mark.parametrize(
    ("readings", "error_ms"),
    [([(1, 2), (-1, 2), (20, 50)], 1), ([(-5, 1), (5, 1)], 6)],
    ids=["readings narrow each other", "drift widens the error"],
)
def test_measured_offsets_overrule_wall_clocks(readings, error_ms):
    client, worker = Host("client"), Host("worker", began=5 * HOUR, wall_clock=HOUR * 101)
    for host in (client, worker):
        host.spend(100, "app.work")
    for off_by, error in readings:
        client.measured(worker, 5 * HOUR + off_by * MS, error * MS)
    readers = [worker.reader(), client.reader()]
    report, scope = build_report(readers), Scope(readers)
    assert report["wall_ms"] == 100
    assert (report["clocks"][0]["wall_clock_ahead_ms"], report["clocks"][0]["error_ms"]) == (
        3_600_000,
        error_ms,
    )
    assert list(map(Clocks(scope).shift, scope.streams)) == [0, 5 * HOUR]
