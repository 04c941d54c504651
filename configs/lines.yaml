# Hits and time for each line of your script's own functions, beside their source.
version: 1
name: lines

data_families:
  - executable_traces       # one record for each line that a matching function executes

# Functions are named module.qualname, and the script that you run is the module __main__.
# `*` is any run of characters and `?` is one. For other code:
#   --set capture_filter.executable_function_pattern='shop.pricing.*'
capture_filter:
  executable_function_pattern: "__main__.*"
