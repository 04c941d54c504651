# The nodes of ONNX Runtime models, on one timeline with the requests and Python stacks that ran them.
version: 1
name: onnxruntime

backends: [cpu, onnxruntime]

data_families:
  - host_execution_events   # each node, and each `with profspec.op("name")` block
  - queue_events            # how long a request waited for a worker
  - stack_samples
  - executable_metadata
  # - memory_events         # the arena's requested, in-use and held bytes around each node

# To keep only some nodes:
# capture_filter:
#   executable_function_pattern: "*/attention/*"

# The runtime's profiler takes some microseconds a node. To pay that for one request in a hundred:
# runs: {one_in: 100}
