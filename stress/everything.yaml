# Every host family at once, for the tests and stress programs that must hold under all of them.
name: everything
data_families:
  - stack_samples
  - host_execution_events
  - queue_events
  - command_region_events
  - executable_metadata
  - executable_traces
  - counter_samples
  - counter_ranges
  - device_metrics
  - memory_events
tracing: {python_calls: true}
capture_filter: {executable_function_pattern: "__main__.*"}
counter_sets:
  - {name: sched, counters: [cpu_time, minor_faults, gc_collections]}
