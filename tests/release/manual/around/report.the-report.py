import sys

import profspec

names = {"profspec": profspec}
exec(sys.argv[1], names)
assert names["bundle"].report(run="GET /search")["runs"][0]["count"] == 3
