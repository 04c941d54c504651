"""The layout of IREE's `.ireeprof` files, version 1.6, for whatever writes or reads one.

A file is `FILE_HEADER`, then records. A record is `RECORD_HEADER`, its content type, its name and its payload.
A chunk's payload is entries of the `Layout` that its content type names. Each entry starts with its own length, which
takes in what trails it, such as a function's name, and the fields that a later version appends.
"""

import enum
import struct

MAGIC = b"IRPF"
VERSION_MAJOR, VERSION_MINOR = 1, 6
NO_ORDINAL = 0xFFFF_FFFF
"""Stands for an absent ordinal, index or result. An absent id is 0."""
SESSION_CONTENT = "application/vnd.iree.hal.profile.session"

CHUNK_TRUNCATED = 1
IN_COMMAND_BUFFER = 1
"""A flag of dispatches and host executions."""
CLOCK_HAS_TICK, CLOCK_HAS_CPU_TIME, CLOCK_HAS_BRACKET = 1, 2, 8
STATUS_OK, STATUS_ABORTED = 0, 10


class RecordType(enum.IntEnum):
    SESSION_BEGIN = 1
    CHUNK = 2
    SESSION_END = 3


class Operation(enum.IntEnum):
    """The `type` of a queue event, a queue device event or a host execution."""

    NONE = 0
    BARRIER = 1
    DISPATCH = 2
    EXECUTE = 3
    COPY = 4
    FILL = 5
    UPDATE = 6
    READ = 7
    WRITE = 8
    ALLOCA = 9
    DEALLOCA = 10
    HOST_CALL = 11


class MemoryChange(enum.IntEnum):
    QUEUE_ALLOCA = 7
    QUEUE_DEALLOCA = 8
    BUFFER_ALLOCATE = 9
    BUFFER_FREE = 10


class Layout:
    """A little-endian C struct, given as `name:code` with the codes of `struct`. Those with no name are padding."""

    def __init__(self, content: str, members: str) -> None:
        self.content_type = content and f"application/vnd.iree.hal.profile.{content}"
        pairs = [member.split(":") for member in members.split()]
        self.struct = struct.Struct("<" + "".join(code for _, code in pairs))
        self.defaults: dict[str, int] = {
            name: NO_ORDINAL if name.endswith(("_ordinal", "_index", "result")) else 0
            for name, _ in pairs
            if name
        }
        """Each field, in order, with the value that says that it is absent."""
        if "record_length" in self.defaults:
            self.defaults["record_length"] = self.struct.size

    def pack(self, **fields: int) -> bytes:
        return self.struct.pack(*(self.defaults | fields).values())


FILE_HEADER = Layout("", "magic:I version_major:H version_minor:H header_length:I flags:I file_length:Q")
RECORD_HEADER = Layout(
    "",
    """record_length:Q payload_length:Q session_id:Q stream_id:Q event_id:Q executable_id:Q command_buffer_id:Q
    header_length:I content_type_length:I name_length:I physical_device_ordinal:I queue_ordinal:I :4x
    chunk_flags:Q dropped_record_count:Q session_status_code:I record_type:H flags:H""",
)

DEVICE = Layout("devices", "record_length:I flags:I physical_device_ordinal:I queue_count:I :16x")
QUEUE = Layout("queues", "record_length:I physical_device_ordinal:I queue_ordinal:I :4x stream_id:Q")
EXECUTABLE = Layout("executables", "record_length:I flags:I executable_id:Q function_count:I :20x")
FUNCTION = Layout(
    "executable-functions",
    "record_length:I flags:I executable_id:Q function_ordinal:I :24x name_length:I :16x",
)
COMMAND_BUFFER = Layout(
    "command-buffers", "record_length:I flags:I command_buffer_id:Q :24x physical_device_ordinal:I :4x"
)
CLOCK_CORRELATION = Layout(
    "clock-correlations",
    """record_length:I flags:I physical_device_ordinal:I :4x sample_id:Q device_tick:Q host_cpu_timestamp_ns:Q
    host_system_timestamp:Q host_system_frequency_hz:Q host_time_begin_ns:q host_time_end_ns:q""",
)
DISPATCH = Layout(
    "dispatch-events",
    """record_length:I flags:I event_id:Q submission_id:Q command_buffer_id:Q executable_id:Q command_index:I
    function_ordinal:I :24x start_tick:Q end_tick:Q""",
)
"""Its device and queue are those in the header of its chunk."""
QUEUE_EVENT = Layout(
    "queue-events",
    """record_length:I type:I flags:I dependency_strategy:I event_id:Q host_time_ns:q submission_id:Q
    command_buffer_id:Q allocation_id:Q stream_id:Q physical_device_ordinal:I queue_ordinal:I wait_count:I
    signal_count:I barrier_count:I operation_count:I payload_length:Q ready_host_time_ns:q""",
)
QUEUE_DEVICE_EVENT = Layout(
    "queue-device-events",
    """record_length:I type:I flags:I :4x event_id:Q submission_id:Q command_buffer_id:Q allocation_id:Q stream_id:Q
    payload_length:Q physical_device_ordinal:I queue_ordinal:I operation_count:I :4x start_tick:Q end_tick:Q""",
)
HOST_EXECUTION = Layout(
    "host-execution-events",
    """record_length:I type:I flags:I status_code:I event_id:Q submission_id:Q command_buffer_id:Q executable_id:Q
    allocation_id:Q stream_id:Q physical_device_ordinal:I queue_ordinal:I command_index:I function_ordinal:I :24x
    start_host_time_ns:q end_host_time_ns:q payload_length:Q tile_count:Q tile_duration_sum_ns:q operation_count:I
    :4x""",
)
MEMORY_EVENT = Layout(
    "memory-events",
    """record_length:I type:I flags:I result:I event_id:Q host_time_ns:q allocation_id:Q pool_id:Q backing_id:Q
    submission_id:Q physical_device_ordinal:I queue_ordinal:I :24x offset:Q length:Q alignment:Q :40x""",
)
COMMAND_OPERATION = Layout(
    "command-operations",
    """record_length:I type:I flags:I command_index:I command_buffer_id:Q :8x executable_id:Q function_ordinal:I
    :76x""",
)
"""Its `type` is no `Operation`: a barrier is 1 here too, but the others differ."""
COMMAND_REGION = Layout(
    "command-region-events",
    """record_length:I flags:I event_id:Q submission_id:Q command_buffer_id:Q stream_id:Q physical_device_ordinal:I
    queue_ordinal:I :8x region_index:I dispatch_count:I :120x start_host_time_ns:q end_host_time_ns:q :48x""",
)
