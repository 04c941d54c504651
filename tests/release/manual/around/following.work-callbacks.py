import sys
import time
from concurrent.futures import ThreadPoolExecutor

import profspec

with ThreadPoolExecutor(1) as pool:
    names = {"profspec": profspec, "time": time, "pool": pool, "resize": str, "images": range(3)}
    exec(sys.argv[1], names)
assert len(names["callbacks"].user_context) == 3
