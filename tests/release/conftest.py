collect_ignore = ["manual"]  # What the manual's examples run on, a test suite among it.
