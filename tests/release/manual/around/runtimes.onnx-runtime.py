import os
import runpy
import sys

import profspec

os.mkdir("out")
model = runpy.run_path("tiny_model.py")
exec(sys.argv[1], names := {"profspec": profspec, "session": model["load"](), "feed": model["FEED"]})
assert names["run"].bundle.report()["models"]
