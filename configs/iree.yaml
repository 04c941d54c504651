# Dispatches, submissions and buffers of `iree-run-module` on the CPU.
version: 1
name: iree

backends: [iree]

data_families:
  - host_execution_events   # each dispatch, and each submission's execution
  - queue_events            # when each submission was made, started and finished
  - memory_events           # buffers
  - executable_metadata     # executables, their functions, and command buffers
  # - command_region_events # the stretches between a command buffer's barriers; local-task only

# To keep only some dispatches:
# capture_filter:
#   executable_function_pattern: "*matmul*"
