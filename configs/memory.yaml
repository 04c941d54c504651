# Who allocates, holds and leaks memory, by sampling. Light enough for production.
version: 1
name: memory

data_families:
  - memory_events           # allocations by line, op and run, and allocator statistics
  - host_execution_events   # each `with profspec.op("name")` block
  - executable_metadata     # the functions, modules and libraries that records refer to

memory:
  # Blocks of this size or more are all recorded. Smaller ones are sampled once in this many bytes.
  sample_bytes: 64 KiB
