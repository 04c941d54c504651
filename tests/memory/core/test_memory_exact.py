"""Planted allocations, recorded one by one."""

import collections
import ctypes
import mmap
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import profspec

MIB = 1 << 20
NATIVE = ["malloc", "calloc", "posix_memalign", "aligned_alloc", "memalign", "table", "mmap"]
KINDS = [*NATIVE, "raw", "mem", "object", "object_calloc"]


def warm(planter):
    """Fill the free lists that a call through ctypes draws on."""
    planter.plant(63, planter.malloc, 1)
    planter.resize(63, 2)
    planter.release(63)


@pytest.mark.parametrize("size", [64, 70_016, MIB // 4, 40 * MIB])
@pytest.mark.parametrize("kind", KINDS)
def test_a_block_counts_once_and_to_the_byte(exact, planter, site, kind, size):
    def planted(kind=getattr(planter, kind)):  # noqa: B008
        planter.plant(0, kind, size)

    planted()  # A function's first call may allocate for the function itself.
    planter.release(0)
    with exact() as session:
        warm(planter)
        planted()
    planter.release(0)
    figures = site(session.report(), planted)
    assert figures["leaked_bytes"] == size
    assert figures["allocations"] - figures["frees"] == 1


def test_padding_is_what_the_allocator_says(exact, planter, native_rows):
    with exact() as session:
        planter.plant(0, planter.malloc, 1001)
    (row,) = native_rows(session.bundle)
    assert row.padding_bytes == planter.usable(0) - 1001 > 0
    planter.release(0)


def test_small_objects_are_padded_to_their_size_class(exact, planter):
    with exact() as session:
        warm(planter)
        with profspec.op("plant"):
            planter.plant(0, planter.object, 401)
    planter.release(0)
    (op,) = session.records("op_memory")
    assert (op.bytes_requested_in_use, op.bytes_in_use) == (401, 416)


@pytest.mark.parametrize("flags", [("-Wl,-z,relro,-z,now",), ("-fno-plt", "-Wl,-z,now"), ("-Wl,-z,norelro",)])
def test_a_library_loaded_after_begin_is_captured_and_left_as_found(exact, load_planter, flags):
    def protections(path):
        with open("/proc/self/maps") as maps:
            return [line.split()[1] for line in maps if path in line]

    untouched = load_planter(*flags)
    with exact() as session:
        late = load_planter(*flags)
        with profspec.op("plant"):
            late.plant(0, late.malloc, 123_457)
        assert not late.with_gil.calls_the_real_malloc()
    assert [row.allocated_bytes for row in session.records("memory_site") if row.native and row.op_name] == [
        123_457
    ]
    assert late.with_gil.calls_the_real_malloc()
    assert protections(late.path) == protections(untouched.path)


def test_calls_that_were_not_yet_bound_are_captured(python, planter_file):
    program = """
        import ctypes, os, sys, profspec
        libc = ctypes.CDLL(None)
        libc.dlopen.restype = libc.dlsym.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(libc.dlopen(sys.argv[1].encode(), os.RTLD_LAZY))
        plant = ctypes.CFUNCTYPE(None, *[ctypes.c_long] * 3)(libc.dlsym(handle, b"plant"))
        with profspec.run("lazy", profile="memory_exact") as run:
            plant(0, 1, 54321)
        plant(1, 1, 10)
        print([row.allocated_bytes for row in run.bundle.records("memory_site") if row.native])
    """
    assert python(program, planter_file("-Wl,-z,lazy")) == "[54321]\n"


def test_dlsym_still_sees_its_true_caller(exact, planter):
    with exact():
        assert planter.with_gil.finds_itself()


def test_libc_called_through_ctypes_is_captured(exact, native_bytes):
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    with exact() as session:
        libc.free(libc.malloc(5000))
        kept = libc.malloc(777)
    libc.free(kept)
    assert native_bytes(session) == (5777, 777)


def test_a_mapping_can_be_given_back_in_parts(exact, planter, native_bytes):
    page = mmap.PAGESIZE
    with exact() as session:
        planter.plant(0, planter.mmap, 10 * page - 100)
        planter.unmap_part(0, 2 * page, 3 * page)
        planter.unmap_part(0, 0, page)
        session.flush()
        assert native_bytes(session) == (10 * page - 100, 6 * page - 100)
        planter.release(0)
    (row,) = [row for row in session.report()["memory"]["allocators"] if row["name"] == "mmap"]
    assert (row["bytes_in_use"], row["bytes_held"], row["peak_held_bytes"]) == (0, 0, 10 * page)
    assert (row["allocations"], row["frees"]) == (1, 1)


def test_a_mapped_file_is_no_allocation(exact, native_bytes, tmp_path):
    (tmp_path / "data").write_bytes(bytes(MIB))
    with open(tmp_path / "data", "r+b") as file, exact() as session, mmap.mmap(file.fileno(), 0):
        anonymous = mmap.mmap(-1, 12_345)
    assert native_bytes(session) == (len(anonymous), len(anonymous))


@pytest.mark.parametrize("kind", ["malloc", "raw", "object"])
def test_a_failed_resize_keeps_the_block(exact, planter, site, kind):
    def planted(kind=getattr(planter, kind)):  # noqa: B008
        planter.plant(0, kind, 9999)

    planted()  # A function's first call may allocate for the function itself.
    planter.release(0)
    with exact() as session:
        warm(planter)
        planted()
        assert not planter.resize(0, 1 << 60)
        session.flush()
        assert site(session.report(), planted)["leaked_bytes"] == 9999
        planter.release(0)
    assert site(session.report(), planted)["leaked_bytes"] == 0


def test_frees_on_other_threads_and_of_older_blocks_balance(exact, planter, native_bytes):
    planter.plant(1, planter.malloc, 30 * MIB)
    with exact() as session:
        planter.release(1)
        planter.without_gil.plant_on_own_thread(4321)
        planter.without_gil.plant(2, planter.malloc, 1000)
        session.flush()
        sites = {line["name"]: line for line in session.report()["memory"]["sites"]}
        assert sites["<native thread>"]["leaked_bytes"] >= 4321
        planter.release(0)
        thread = threading.Thread(target=planter.without_gil.release, args=[2])
        thread.start()
        thread.join()
    assert native_bytes(session) == (1000, 0)


def test_blocks_outlive_the_end_of_another_session_that_had_far_more(exact, site):
    def many():
        return [bytes(1000 + number % 50) for number in range(20_000)]

    def few():
        return [bytes(1000) for _ in range(500)]

    first = exact()
    first.begin()
    older = many()
    with exact() as second:
        kept = few()
        first.end()
        del older, kept[100:]
    left = sum(site(second.report(), name).get("leaked_bytes", 0) for name in ("few", "<listcomp>"))
    assert 100 * sys.getsizeof(kept[0]) <= left < 103 * sys.getsizeof(kept[0])


def test_one_line_is_told_apart_by_each_of_its_callers(exact, planter, native_rows):
    def descend(depth, size):
        return descend(depth - 1, size) if depth else planter.churn(1, size)

    with exact() as session:
        for _ in range(3):
            descend(2, 1000)
            descend(2, 2000)
            for depth in (1, 0, 5):
                descend(depth, 100 + depth)
    by_stack = collections.Counter()
    for row in native_rows(session.bundle):
        by_stack[row.stack] += row.allocated_bytes
    assert sorted(by_stack.values()) == [300, 303, 315, 3000, 6000]


def test_each_line_is_shown_with_what_it_held_at_the_peak(exact, site):
    def early():
        return bytearray(20 * MIB)

    def at_peak():
        return bytearray(50 * MIB)

    def late():
        return bytearray(30 * MIB)

    with exact() as session:
        kept = [early(), early()]
        session.flush()
        kept.pop()
        kept.append(at_peak())
        kept.pop()
        session.flush()
        kept.append(late())
    report = session.report()
    figures = [site(report, function) for function in (early, at_peak, late)]
    assert [each["peak_bytes"] // MIB for each in figures] == [20, 50, 0]
    assert [each["leaked_bytes"] // MIB for each in figures] == [20, 0, 30]
    assert (
        sum(line["peak_bytes"] for line in report["memory"]["sites"])
        == report["memory"]["peak_requested_bytes"]
    )


@pytest.mark.parametrize("sample_bytes", [0, "512 KiB"])
def test_untouched_memory_is_requested_and_not_resident(capture, site, sample_bytes):
    def untouched():
        return np.zeros(600 * MIB, np.uint8)

    def touched():
        return np.ones(40 * MIB, np.uint8)

    with capture("memory_events", memory={"sample_bytes": sample_bytes}) as session:
        session.flush()
        before = session.records("memory_level")[-1].resident_bytes
        kept = untouched(), touched()
    memory = session.report()["memory"]
    assert (
        640 * MIB
        <= memory["peak_requested_bytes"]
        <= memory["peak_in_use_bytes"]
        <= memory["peak_held_bytes"]
    )
    assert memory["peak_resident_bytes"] < before + 200 * MIB
    assert site({"memory": memory}, untouched)["untouched_bytes"] > 0.98 * kept[0].nbytes
    assert site({"memory": memory}, touched)["untouched_bytes"] == 0


def test_peaks_between_readings_are_seen_even_after_a_larger_past(python):
    program = """
        import profspec
        len(b"x" * (200 << 20))
        with profspec.run("spike", profile="memory") as run:
            len(b"x" * (100 << 20))
        memory = run.bundle.report()["memory"]
        last = list(run.bundle.records("memory_level"))[-1]
        print(memory["peak_resident_is_exact"], memory["peak_requested_bytes"] >> 20)
        print(round((memory["peak_resident_bytes"] - last.resident_bytes) / (50 << 20)))
        print(round((memory["peak_held_bytes"] - last.held_bytes) / (50 << 20)))
    """
    assert python(program).split() == ["False", "100", "2", "2"]


def test_held_memory_is_what_glibc_and_pymalloc_say(python):
    program = """
        import ctypes, os, re, sys, threading, profspec
        class Info(ctypes.Structure):
            _fields_ = [(f"field{index}", ctypes.c_size_t) for index in range(10)]
        libc = ctypes.CDLL(None)
        libc.mallinfo2.restype = Info
        sink, kept = profspec.MemorySink(), []
        def grow():
            kept.append([bytes(size) for size in [100] * 100_000 + [10_000] * 3000 + [40 << 20]])
        with profspec.session("memory", sink=sink):
            thread = threading.Thread(target=grow)
            thread.start(), thread.join(), grow()
        info = libc.mallinfo2()
        stderr = os.dup(2)
        with open("statistics", "w+") as file:
            os.dup2(file.fileno(), 2), sys._debugmallocstats(), os.dup2(stderr, 2), file.seek(0)
            arenas = int(re.search(r"arenas allocated current += +(\\d+)", file.read())[1])
        held = {row["name"]: row["bytes_held"] for row in profspec.Bundle(sink.data).report()["memory"]["allocators"]}
        print(held["malloc"] / (info.field0 + info.field4), held["pymalloc"] / (arenas << 20))
    """
    assert list(map(float, python(program).split())) == pytest.approx([1, 1], abs=0.15)


SIZES = st.one_of(st.integers(1, 600), st.integers(1, 300_000), st.integers(1, 40 * MIB))
STEPS = st.tuples(st.integers(0, 5), st.sampled_from(KINDS), SIZES, st.booleans())


@given(st.lists(STEPS, max_size=25))
def test_any_sequence_keeps_the_order_of_the_figures_and_balances(planter, steps):
    live, expected = {}, []

    def act(slot, kind, size, frees):
        if slot not in live:
            planter.plant(slot, kind, size)
        elif frees:
            planter.release(slot)
        else:
            planter.resize(slot, size)

    act(0, planter.malloc, 1, False)
    planter.release(0)
    sink = profspec.MemorySink()
    profile = {"data_families": ["memory_events"], "memory": {"sample_bytes": 0}}
    with profspec.session(profile, sink=sink) as session, profspec.run("steps"):
        for slot, kind, size, frees in [*steps, *((slot, None, 0, True) for slot in range(6))]:
            if kind is None and slot not in live:
                continue
            number = getattr(planter, kind or "malloc")
            warm(planter)
            act(slot, number, size, frees)
            live[slot] = 0 if slot in live and frees else size
            live = {slot: size for slot, size in live.items() if size}
            expected.append(sum(live.values()))
            session.flush()
    bundle = profspec.Bundle(sink.data)
    for row in bundle.records("allocator_statistics"):
        assert 0 <= row.bytes_requested_in_use <= row.bytes_in_use <= row.bytes_held <= row.peak_held_bytes
        assert row.peak_requested_bytes <= row.peak_in_use_bytes <= row.peak_held_bytes
    memory = bundle.report()["memory"]
    lines = [line for line in memory["sites"] if line["name"].endswith(".act")]
    assert sum(line["leaked_bytes"] for line in lines) == 0
    assert sum(line["allocations"] - line["frees"] for line in lines) == 0
    assert 0 <= memory["runs"][0]["peak_requested_bytes"] - max(expected, default=0) < 20_000
