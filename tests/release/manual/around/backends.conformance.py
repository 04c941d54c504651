import sys

exec(sys.argv[1], names := {})
names["test_conformance"]()
