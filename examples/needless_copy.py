"""Looks keys up in a table on an OpenCL device. The planted fault: the table is sent again for every batch.

    pip install pyopencl
    profspec run --profile-config device -o copy.pspec examples/needless_copy.py
    profspec report copy.pspec

Pass --fixed to send it once.
"""

import sys

import numpy
import pyopencl

import profspec

SOURCE = """
kernel void look_up(global const float *table, global const uint *keys, global float *found) {
    found[get_global_id(0)] = table[keys[get_global_id(0)]];
}
"""
TABLE_SIZE, BATCH_SIZE, BATCHES = 4 << 20, 16_384, 100


def make_keys(random):
    return random.integers(TABLE_SIZE, size=BATCH_SIZE, dtype=numpy.uint32)


def main(fixed):
    context = pyopencl.create_some_context(interactive=False)
    queue = pyopencl.CommandQueue(context)
    look_up = pyopencl.Kernel(pyopencl.Program(context, SOURCE).build(), "look_up")
    random = numpy.random.default_rng(0)
    table = random.random(TABLE_SIZE, dtype=numpy.float32)
    found = numpy.empty(BATCH_SIZE, numpy.float32)
    table_buffer, keys_buffer, found_buffer = (
        pyopencl.Buffer(context, pyopencl.mem_flags.READ_WRITE, size)
        for size in (table.nbytes, found.nbytes, found.nbytes)
    )
    total = 0.0
    for batch in range(BATCHES):
        with profspec.run("batch"):
            if batch == 0 or not fixed:
                pyopencl.enqueue_copy(queue, table_buffer, table)
            pyopencl.enqueue_copy(queue, keys_buffer, make_keys(random))
            look_up(queue, (BATCH_SIZE,), None, table_buffer, keys_buffer, found_buffer)
            pyopencl.enqueue_copy(queue, found, found_buffer)
            total += float(found.sum())
    print(f"mean of {BATCHES * BATCH_SIZE:,} values: {total / BATCHES / BATCH_SIZE:.4f}")


if __name__ == "__main__":
    main("--fixed" in sys.argv)
