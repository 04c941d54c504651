"""`profspec import`."""

import argparse
import contextlib
import os
import sys
from typing import IO

from profiling_spec.errors import OutputError, ProfspecError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="an ONNX Runtime profile, a PyTorch trace, Chrome trace JSON or an .ireeprof file, "
        "gzipped or not; - is standard input",
    )
    parser.add_argument("-o", "--output", required=True, metavar="BUNDLE")
    parser.add_argument("-f", "--force", action="store_true", help="replace BUNDLE if it exists")


def execute(args: argparse.Namespace) -> int:
    from profspec.bundle.format import file_header
    from profspec.bundle.importing import import_file
    from profspec.bundle.progress import tracked
    from profspec.cli.export import open_scope, warn_of_losses
    from profspec.output.destination import whole_file
    from profspec.output.text import counted, printable

    output = args.output
    if output in ("-", "/dev/stdout") or (
        os.path.exists(output) and not (os.path.isfile(output) or os.path.isdir(output))
    ):
        raise OutputError(f"cannot write {output!r}: a bundle needs a file")
    paths = list({os.path.realpath(path): path for path in args.files}.values())
    jobs = []
    with whole_file(output, args.force, paths) as bundle:
        bundle.write(file_header())
        for path in tracked(paths, "Importing", len(paths)):
            with _open(path) as file:
                jobs.append(import_file(file, "stdin" if path == "-" else path, bundle.write))
    for job in jobs:
        counts = [counted(job.records[kind], kind) for kind in ("run", "op")]
        if kernels := job.records["dispatch"]:
            counts.append(counted(kernels, "kernel"))
        print(f"{printable(job.name)} ({job.format}): {', '.join(counts)}", file=sys.stderr)
    if len(paths) < len(args.files):
        print("note: a file that was named twice is imported once", file=sys.stderr)
    warn_of_losses(open_scope([output], None))
    return 0


def _open(path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    try:
        return contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")
    except OSError as error:
        raise ProfspecError(f"cannot read {path!r}: {error.strerror}") from None
