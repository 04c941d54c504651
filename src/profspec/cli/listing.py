"""`profspec list`: what this machine can do, and why not."""

import argparse
import json
from typing import Any

from profiling_spec.errors import InvalidProfileError, UnsupportedSelectionError
from profiling_spec.families import FAMILY_BY_NAME, SUMMARIES
from profiling_spec.loading import load, ready_profiles
from profspec.capture.plan import make_plan
from profspec.capture.survey import survey
from profspec.cli._plain_text import print_columns

_Entry = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=list(_LISTS))
    parser.add_argument("--json", action="store_true", help="print a JSON array")


def execute(args: argparse.Namespace) -> int:
    entries = _LISTS[args.what]()
    if args.json:
        print(json.dumps(entries, indent=2))
        return 0
    rows = [(args.what.upper(), "HERE", "")]
    for entry in entries:
        rows.append((entry["name"], "yes" if entry["available"] else "no", entry["summary"]))
        rows.extend(("", "", line) for line in _details(entry))
    if entries:
        print_columns(rows)
    else:
        print(f"no installed backend offers {args.what}")
    return 0


def _details(entry: _Entry) -> list[str]:
    lines = [f"why not: {line}" for line in (entry["reason"] or "").splitlines()]
    for key in ("families", "backends"):
        if entry.get(key):
            lines.insert(0, f"{key}: {', '.join(entry[key])}")
    return lines


def _entry(name: str, summary: str, reason: str | None, **more: object) -> _Entry:
    return {"name": name, "summary": summary, "available": reason is None, "reason": reason, **more}


def _profiles() -> list[_Entry]:
    entries = []
    for name, path in ready_profiles().items():
        reason = None
        try:
            make_plan(load(path, env=False))
        except (InvalidProfileError, UnsupportedSelectionError) as error:
            # With a backend absent, each family that it would have served is a problem too.
            causes = [problem for problem in error.problems if problem.key.startswith("backends")]
            reason = "\n".join(dict.fromkeys(problem.reason for problem in causes or error.problems))
        summary = path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
        entries.append(_entry(name, summary, reason, path=str(path)))
    return entries


def _families() -> list[_Entry]:
    surveys = list(survey())
    entries = []
    for name, family in FAMILY_BY_NAME.items():
        reasons = {each.name: each.families[name] for each in surveys if name in each.families}
        working = [backend for backend, reason in reasons.items() if reason is None]
        why_not = "\n".join(f"{backend}: {reason}" for backend, reason in reasons.items())
        reason = None if working else why_not or "no backend that loads here offers it"
        entries.append(_entry(name, SUMMARIES[family], reason, bit=family.bit_length() - 1, backends=working))
    return entries


def _backends() -> list[_Entry]:
    return [_entry(each.name, each.summary, each.reason, families=list(each.families)) for each in survey()]


def _counters() -> list[_Entry]:
    return [
        _entry(
            counter, f"{each.name}: {summary}" if summary else f"from {each.name}", reason, backend=each.name
        )
        for each in survey()
        for counter, reason in each.counters.items()
        for summary in [each.counter_summaries.get(counter)]
    ]


_LISTS = {"profiles": _profiles, "families": _families, "backends": _backends, "counters": _counters}
