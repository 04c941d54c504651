# Always on for a service: counts every request, and keeps what `profspec explain` needs for the slow ones.
version: 1
name: service

data_families:
  - stack_samples           # who held the event loop or the GIL, and where a request ran or waited
  - queue_events            # how long work waited in a pool, and behind what
  - host_execution_events   # each `with profspec.op("name")` block

sampling:
  rate_hz: 100              # ten samples in the shortest request that is kept

runs:
  slower_than: 100 ms       # faster requests are only counted; set it near your latency target

output:
  flush_interval: 1 s       # a crash loses at most this much
