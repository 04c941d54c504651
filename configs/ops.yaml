# Exact times of your own runs and ops, with no sampling.
version: 1
name: ops

data_families:
  - host_execution_events   # each `with profspec.op("name")` block
  - executable_metadata     # the functions, modules and libraries that records refer to

# To keep only some ops, match their whole name. `*` is any run of characters and `?` is one.
# capture_filter:
#   executable_function_pattern: "db.*"
