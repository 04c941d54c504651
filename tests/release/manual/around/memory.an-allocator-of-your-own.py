import sys
from types import SimpleNamespace

import profspec

exec(sys.argv[1], {"profspec": profspec, "pool": SimpleNamespace(asked=10, used=16, size=64)})
with profspec.session("memory", output="pool.pspec"):
    pass
assert "pool" in [each["name"] for each in profspec.open("pool.pspec").report()["memory"]["allocators"]]
