"""Which commands are handed a capture, and which of a memory file's bytes are whole chunks."""

import pytest

from profspec.bundle.format import TABLES, chunk
from profspec.capture.children.post import Post
from profspec.capture.children.pythons import NO_PYTHON, why_unreachable


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        ([], None),
        (["app.py", "-I"], None),
        (["-c", "-E"], None),
        (["-mSimple"], None),
        (["-WError", "-X", "-S", "-", "-I"], None),
        (["-BS", "app.py"], "S"),
        (["-X", "dev", "-Ec", "pass"], "E"),
    ],
)
def test_flags_that_shut_the_profiler_out(arguments, flag):
    reason = why_unreachable("/usr/bin/python3.12", ["python", *arguments])
    assert reason == (flag and f"started with -{flag}, which shuts the profiler out")


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        (b"#!/opt/bin/python3\n", None),
        (b"#! /usr/bin/env -S python3 -u\r\n", None),
        (b"#!/bin/sh\n'''exec' \"/a long/path/python\" \"$0\" \"$@\"\n' '''\n", None),
        (b"#!/bin/sh\nexec python\n", NO_PYTHON),
        (b"#!/usr/bin/env\n", NO_PYTHON),
        (b"#!/usr/bin/python-config", NO_PYTHON),
        (b"\x7fELF\xff\0", NO_PYTHON),
        (b"", NO_PYTHON),
    ],
)
def test_scripts_are_known_by_their_first_lines(tmp_path, start, reason):
    (tmp_path / "tool").write_bytes(start)
    assert why_unreachable(str(tmp_path / "tool"), ["tool"]) == reason


def test_a_chunk_that_is_half_written_waits_for_the_rest():
    post, first, second = Post(), chunk(TABLES, 1, 1, b"a" * 100_000), chunk(TABLES, 1, 2, b"b" * 50)
    try:
        with open(post.path, "ab", buffering=0) as child:
            child.write(first + second[:40])
            assert post.take() == first
            child.write(second[40:] + b"torn" + first)
            assert post.take() == second + b"torn" + first
            assert post.take() == b""
    finally:
        post.close()
