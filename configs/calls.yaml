# Every Python call, with exact counts and times.
version: 1
name: calls

data_families:
  - host_execution_events   # the calls, and each `with profspec.op("name")` block

tracing:
  python_calls: true        # each call of a Python function is an op named module.qualname

# Tracing everything slows a program that makes many small calls. From Python 3.12, functions that a pattern leaves
# out run at full speed. It matches the whole name: `*` is any run of characters and `?` is one.
# capture_filter:
#   executable_function_pattern: "shop.pricing.*"
