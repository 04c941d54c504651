"""`python -m profspec` is the same as `profspec`."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the current folder first, where a program's own yaml.py would take the place of ours.
    if (
        not sys.flags.safe_path
        and sys.path
        and os.path.isdir(sys.path[0])
        and os.path.samefile(sys.path[0], ".")
    ):
        sys.path.append(sys.path.pop(0))

    from profspec.cli import main

    sys.exit(main())
