"""Joins data, scripts and styles into one file that can load nothing else."""

import base64
import hashlib
import json
import re
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from profspec.output.html.room import Room
from profspec.output.text import printable

MOST_DATA_BYTES = 9_000_000
"""With the scripts, a page stays under 10 MB."""

_LONGEST_TEXT = 500
_LIBRARIES = ("d3", "d3-flame-graph")
_SCRIPTS = ("text", "dom", "blocks", "tree", "flame", "timeline", "charts", "runs", "source", "views", "main")
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>profspec</title>
<style>{style}</style>
</head>
<body>
<noscript>This page draws itself with JavaScript. It loads nothing from the network.</noscript>
<script type="application/json" id="data">{data}</script>
{scripts}
</body>
</html>
"""


def document(fill: Callable[[Room], dict[str, Any]]) -> bytes:
    """`fill` is asked again with less room until its data fits."""
    share = 1.0
    while len((data := _embedded(fill, Room(share))).encode()) > MOST_DATA_BYTES:
        share /= 2
    libraries = [
        f"/*! {name}\n{_read(f'vendor/{name}.LICENSE')}*/\n{_read(f'vendor/{name}.js')}"
        for name in _LIBRARIES
    ]
    scripts = [*libraries, '"use strict";\n' + "\n".join(_read(f"page/{name}.js") for name in _SCRIPTS)]
    style = _read("page/style.css")
    # d3-flame-graph adds a style element of its own as it loads.
    added = re.findall(r"\.textContent=`(\.d3-flame-graph[^`]*)`", libraries[-1])
    policy = (
        f"default-src 'none'; script-src {_hashes(scripts)}; style-src {_hashes([style, *added])}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    elements = "\n".join(f"<script>{script}</script>" for script in scripts)
    return _PAGE.format(policy=policy, style=style, data=data, scripts=elements).encode()


def _read(path: str) -> str:
    return files(__package__).joinpath(path).read_text("utf-8")


def _hashes(texts: list[str]) -> str:
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in texts)
    return " ".join(f"'sha256-{digest}'" for digest in digests)


def _embedded(fill: Callable[[Room], dict[str, Any]], room: Room) -> str:
    data = _as_text(fill(room), room)
    data["summarised"] = _as_text(room.summarised[:], room)
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return text.replace("<", "\\u003c")  # Neither `</script>` nor `<!--` may reach the HTML parser.


def _as_text(value: Any, room: Room) -> Any:
    """Keys are the page's own, and only values can be a program's names."""
    if isinstance(value, str):
        text = printable(value)
        if len(text) <= _LONGEST_TEXT:
            return text
        room.say(f"Text of more than {_LONGEST_TEXT} characters lost its middle.")
        return f"{text[: _LONGEST_TEXT // 2]}\N{HORIZONTAL ELLIPSIS}{text[-_LONGEST_TEXT // 2 :]}"
    if isinstance(value, dict):
        return {key: _as_text(item, room) for key, item in value.items()}
    return [_as_text(item, room) for item in value] if isinstance(value, list | tuple) else value
