# Where the time goes: sampled stacks and your own ops, cheap enough to leave on.
version: 1
name: cpu_light

data_families:
  - stack_samples           # the Python stack of every thread, with wall and CPU time
  - host_execution_events   # each `with profspec.op("name")` block
  - executable_metadata     # the functions, modules and libraries that records refer to

sampling:
  rate_hz: 1000             # lower it for a capture of hours; raise it for one of milliseconds
