# Why an op or a run cost what it did: CPU time, page faults, waits, I/O and garbage collections.
version: 1
name: counters

data_families:
  - counter_samples         # how far each counter moved during each `profspec.op`
  - counter_ranges          # the same for each `profspec.run`, and for the whole process in each interval

# These need no privilege. `profspec list counters` shows the others, and which of them work here.
counter_sets:
  - name: scheduling
    counters: [cpu_time, system_time, voluntary_switches, involuntary_switches]
  - name: memory
    counters: [minor_faults, major_faults, gc_collections, gc_time]
  - name: io
    counters: [read_bytes, write_bytes]
  # - name: hardware
  #   counters: [cycles, instructions]

metrics:
  interval: 100 ms          # the length of an interval

# To count by Python function, trace the ones of interest. Each call then costs some microseconds.
# tracing:
#   python_calls: true
# capture_filter:
#   executable_function_pattern: "shop.pricing.*"
