# The process over time: CPU use, resident memory, threads, descriptors, I/O, and container throttling.
version: 1
name: metrics

data_families:
  - device_metrics          # read by a thread that needs no GIL, so a busy program cannot delay it

metrics:
  interval: 100 ms          # raise it for a capture of hours
