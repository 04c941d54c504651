import sys

from IPython.core.interactiveshell import InteractiveShell

import profspec

shell = InteractiveShell.instance(user_ns={"load_orders": lambda: bytearray(1 << 20)})
for cell in sys.argv[1:]:
    shell.run_cell(cell).raise_error()
assert profspec.open("cell.pspec").report()["memory"]["peak_requested_bytes"] >= 1 << 20
