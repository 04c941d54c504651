import queue
import sys
import threading

import profspec

resized = queue.Queue()
names = {"profspec": profspec, "waiting": queue.Queue(), "resize": resized.put}
exec(sys.argv[1], names)
threading.Thread(target=names["worker"], daemon=True).start()
with profspec.session({"data_families": "queue_events"}, output="own.pspec"):
    names["submit"]("image")
    assert resized.get() == "image"
(found,) = profspec.open("own.pspec").report()["queues"]
assert (found["name"], found["enqueued"]) == ("thumbnails", 1)
