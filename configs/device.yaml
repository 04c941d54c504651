# Kernels and copies on OpenCL or CUDA devices, and what the host did while they stood idle.
version: 1
name: device

backends: [cpu, device]     # `device` is every device API present; `opencl` or `cuda` names one

data_families:
  - dispatch_events         # kernels, in device time
  - device_queue_events     # copies, fills and barriers, in device time
  - command_region_events   # launches of command buffers and graphs
  - queue_events            # submissions, in host time
  - memory_events           # device buffers
  - host_execution_events   # each `with profspec.op("name")` block
  - stack_samples           # the Python stacks that explain idle gaps
  - executable_metadata     # the programs and kernels that records refer to

# To keep only some kernels, or one device or queue:
# capture_filter:
#   executable_function_pattern: "conv*"
#   physical_device_ordinal: 0
#   queue_ordinal: 0
