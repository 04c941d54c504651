"""Totals beside tracemalloc's and memray's."""

import pytest

JOB = """
    import sys, tracemalloc
    sys.modules["pyarrow"] = None  # It has an allocator of its own, which tracemalloc does not see.
    import memray, numpy as np, pandas as pd, profspec

    def job():
        random = np.random.default_rng(1)
        frame = pd.DataFrame({"key": random.integers(0, 500, 300_000), "value": random.random(300_000)})
        frame["label"] = pd.Series([f"row {key}" for key in frame["key"].tolist()[:50_000]] * 6, dtype=object)
        means = frame.groupby("key")["value"].mean().rename("mean").reset_index()
        return frame.merge(means, on="key").sort_values("value")

    job()
    for profile in ("memory_exact", "memory"):
        with profspec.run("job", profile=profile) as run:
            kept = job()
        memory = run.bundle.report()["memory"]
        print(memory["leaked_bytes"], memory["peak_requested_bytes"])

    tracemalloc.start()
    kept = job()
    print(*tracemalloc.get_traced_memory())
    tracemalloc.stop()

    with memray.Tracker("job.bin", trace_python_allocators=True):
        kept = job()
    reader = memray.FileReader("job.bin")
    print(sum(record.size for record in reader.get_leaked_allocation_records()), reader.metadata.peak_memory)
"""


def test_totals_agree_on_a_numpy_and_pandas_job(python):
    exact, sampled, tracemalloc, memray = (
        [int(n) for n in line.split()] for line in python(JOB).splitlines()
    )
    assert exact[1] > exact[0] > 10_000_000
    assert tracemalloc == pytest.approx(exact, rel=0.02)
    assert memray == pytest.approx(exact, rel=0.03)
    assert sampled == pytest.approx(exact, rel=0.05)


def test_beside_memray_a_session_is_refused_or_fails_by_name_and_the_program_runs_on(python):
    program = """
        import memray, profspec
        def session():
            return profspec.session("memory", sink=profspec.MemorySink())
        try:
            with memray.Tracker("first.bin"), session():
                print("began")
        except profspec.UnsupportedSelectionError as error:
            print("memray" in str(error))
        try:
            with session(), memray.Tracker("second.bin"):
                pass
        except profspec.SessionFailedError as error:
            print("memray" in str(error))
        with profspec.run("later", profile="memory") as run:
            kept = bytes(1 << 20)
        print(run.bundle.report()["memory"]["leaked_bytes"] >> 20)
    """
    assert python(program).split() == ["True", "True", "1"]
