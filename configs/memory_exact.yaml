# Every allocation, to the byte. For tests and investigations: it slows the program, and needs memory of its own.
version: 1
name: memory_exact

data_families:
  - memory_events           # allocations by line, op and run, and allocator statistics
  - host_execution_events   # each `with profspec.op("name")` block
  - executable_metadata     # the functions, modules and libraries that records refer to

memory:
  sample_bytes: 0
