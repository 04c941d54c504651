import ast
import asyncio
import sys

import profspec

code = compile(sys.argv[1], "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
with profspec.session({"data_families": "queue_events"}, output="checkout.pspec"):
    asyncio.run(eval(code, {"profspec": profspec, "asyncio": asyncio, "price": sum, "basket": [1, 2]}))
queues = profspec.open("checkout.pspec").report(run="checkout")["queues"]
assert [queue["enqueued"] for queue in queues if queue["name"] == "asyncio executor"] == [1], queues
