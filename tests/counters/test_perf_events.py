import json
import os
import resource
import subprocess
import sys
import threading
import time

import pytest

import profspec


def test_software_events_agree_with_the_kernels_other_accounts(perf_events, counting, totals, touch):
    counters = ("page_faults", "context_switches", "task_clock", "cpu_clock", "read_bytes", "minor_faults")
    with counting(*counters, "voluntary_switches", "involuntary_switches") as session, profspec.run("r"):
        with profspec.op("touch"):
            touch(5000)
        with profspec.op("sleep"):
            for _ in range(300):
                time.sleep(0.0005)
    assert totals(session, "page_faults")["touch"] == pytest.approx(5000, rel=0.02)
    assert totals(session, "page_faults", "run")["r"] == pytest.approx(
        totals(session, "minor_faults", "run")["r"], rel=0.02
    )
    switches = sum(totals(session, f"{kind}_switches")["sleep"] for kind in ("voluntary", "involuntary"))
    assert totals(session, "context_switches")["sleep"] == pytest.approx(switches, rel=0.02)
    assert totals(session, "task_clock")["touch"] > 0 < totals(session, "cpu_clock")["touch"]
    assert totals(session, "read_bytes") == {"touch": 0, "sleep": 0}


def test_migrations_are_counted(perf_events, counting, totals):
    usual = os.sched_getaffinity(0)
    if len(usual) < 2:
        pytest.skip("needs two processors")
    first, second = sorted(usual)[:2]
    try:
        os.sched_setaffinity(0, {first})
        with counting("cpu_migrations") as session, profspec.op("hop"):
            for processor in (second, first) * 3:
                os.sched_setaffinity(0, {processor})
    finally:
        os.sched_setaffinity(0, usual)
    assert totals(session, "cpu_migrations") == {"hop": 6}


def test_intervals_have_old_and_new_threads_and_no_child_process(perf_events, counting, touch):
    def faults():
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

    begun = threading.Event()
    old = threading.Thread(target=lambda: begun.wait() and touch(3000))
    old.start()
    outside = faults()
    with counting("page_faults", families=("counter_ranges", "stack_samples")) as session:
        begun.set()
        new = threading.Thread(target=touch, args=[2000])
        new.start()
        subprocess.run([sys.executable, "-S", "-c", "b'x' * 20_000_000"], check=True)
        old.join()
        new.join()
    outside = faults() - outside
    assert 5000 * 0.98 <= sum(row.value for row in session.records("counter_range")) <= outside * 1.05


def test_another_sessions_events_do_not_disturb_an_open_op(perf_events, counting, totals, touch):
    with counting("page_faults") as session, profspec.op("long"):
        touch(3000)
        with counting("task_clock"), profspec.op("short"):
            touch(3000)
        touch(3000)
    assert 9000 <= totals(session, "page_faults")["long"] < 12_000
    assert session.report()["health"]["complete"]


def test_descriptors_keep_clear_of_the_programs(perf_events, fresh_python):
    printed = fresh_python("""
        import threading
        def held():
            return set(map(int, os.listdir("/proc/self/fd")))
        def work():
            with profspec.op("thread"):
                pass
        usual = held()
        with session(["counter_samples", "counter_ranges"], ["page_faults", "task_clock", "write_bytes"]) as s:
            with profspec.op("robbed"):
                ours = held() - usual
                for fd in ours:  # The program takes their numbers for a file of its own.
                    with open("own", "w+b", buffering=0) as file:
                        file.write(bytes(500))
                        file.seek(0)
                        os.dup2(file.fileno(), fd)
            with profspec.op("after"):
                write(9)
            for _ in range(20):
                thread = threading.Thread(target=work)
                thread.start()
                thread.join()
        print(len(ours), min(ours) > 100, [os.lseek(fd, 0, os.SEEK_CUR) for fd in ours], held() - usual == ours)
        for name in ("robbed", "after"):
            rows = [row for row in s.records("counter_sample") if row.op_name == name]
            print([row.counter for row in rows], rows[-1].value)
        print([(row.family, "closed" in row.cause) for row in s.records("loss")])
    """)
    assert printed == [
        "3 True [0, 0, 0] True",
        "['write_bytes'] 1500",
        "['page_faults', 'task_clock', 'write_bytes'] 9",
        "[('counter_samples', True)]",
    ]


def test_a_low_limit_on_descriptors_leaves_the_program_most_of_them(fresh_python):
    printed = fresh_python("""
        import resource, threading
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        inside, counted = threading.Barrier(21), threading.Event()
        def work():
            with profspec.op("thread"):
                write(3)
                inside.wait()
                counted.wait()
        with session(["counter_samples"], ["write_bytes"]) as s:
            threads = [threading.Thread(target=work) for _ in range(20)]
            for thread in threads:
                thread.start()
            inside.wait()
            for fd in [os.open(os.devnull, os.O_RDONLY) for _ in range(20)]:
                os.close(fd)
            counted.set()
            for thread in threads:
                thread.join()
        print([row.value for row in s.records("counter_sample")] == [3] * 20)
    """)
    assert printed == ["True"]


def test_a_hardware_counter_counts_or_is_refused_with_its_cause(counting, totals):
    try:
        with counting("cpu_time", "instructions") as session, profspec.op("work"):
            sum(range(100_000))
    except profspec.UnsupportedSelectionError as error:
        (problem,) = error.problems
        assert (problem.key, problem.value) == ("counter_sets[0].counters[1]", "instructions")
        assert problem.reason.startswith("cpu: ")
        assert problem.remedy
    else:
        assert totals(session, "instructions")["work"] > 100_000


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, in order to become another user")
def test_an_unprivileged_user_gets_true_counts_or_a_refusal(fresh_python):
    printed = fresh_python("""
        import ctypes, json, mmap
        from profspec.backends.cpu.counter_catalog import CATALOG
        basic = [name for name, each in CATALOG.items() if "perf" not in each.source]
        def attempt(counters, families=("counter_samples", "counter_ranges")):
            memory = mmap.mmap(-1, 2000 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
            if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
                memory.madvise(mmap.MADV_NOHUGEPAGE)
            try:
                with session(list(families), counters) as s, profspec.op("work"):
                    memory[:: mmap.PAGESIZE] = bytes(2000)
                    write(11)
            except profspec.UnsupportedSelectionError as error:
                return str(error)
            return {row.counter: row.value for row in s.records("counter_sample")} | {"lost": len(s.records("loss"))}
        everything = ("counter_samples", "counter_ranges", "device_metrics")
        attempt(basic, everything), attempt(["no such counter".replace(" ", "_")])  # Imports all that is needed.
        os.setgroups([]), os.setgid(65534), os.setuid(65534)
        changed = attempt(["write_bytes"])
        ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE: as if it had been started as this user.
        print(json.dumps([changed, attempt(basic, everything), attempt(["page_faults"]), len(basic)]))
    """)
    changed, basic, events, count = json.loads(printed[0])
    assert "PR_SET_DUMPABLE" in changed if isinstance(changed, str) else changed["write_bytes"] == 11
    assert (count, len(basic), basic["lost"], basic["write_bytes"]) == (11, 12, 0, 11)
    assert basic["minor_faults"] == pytest.approx(2000, rel=0.02)
    if isinstance(events, str):
        assert "counter_sets[0].counters[0]: page_faults" in events
        assert "minor_faults and major_faults" in events or "perf_event_open failed" in events
    else:
        assert events["page_faults"] == pytest.approx(2000, rel=0.02)


def test_list_counters_says_what_begin_does(counting):
    command = [sys.executable, "-m", "profspec", "list", "counters", "--json"]
    entries = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    host = [entry for entry in entries if entry["backend"] == "cpu"]
    assert (host[0]["name"], host[0]["summary"], len(host)) == ("cpu_time", "cpu: time on a processor", 24)
    for entry in host:
        try:
            with counting(entry["name"], families=["counter_samples"]) as session, profspec.op("work"):
                pass
        except profspec.UnsupportedSelectionError as error:
            assert error.problems[0].reason.removeprefix("cpu: ") in entry["reason"]
        else:
            assert entry["available"]
            assert [row.counter for row in session.records("counter_sample")] == [entry["name"]]
