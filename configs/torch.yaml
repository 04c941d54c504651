# PyTorch's operators with their shapes, on one timeline with the steps and Python stacks that ran them.
version: 1
name: torch

backends: [cpu, torch]      # add `cuda`, with dispatch_events, for the kernels on a GPU

data_families:
  - host_execution_events   # each operator, `record_function` block and `with profspec.op("name")` block
  - stack_samples
  - executable_metadata
  # - memory_events         # what each operator allocated and freed

# To keep only some operators:
# capture_filter:
#   executable_function_pattern: "aten::*mm"
