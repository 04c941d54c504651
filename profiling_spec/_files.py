"""Finding and reading profile files, and following `extends`."""

import json
import os
from pathlib import Path

from profiling_spec._tree import Node, merged
from profiling_spec.errors import InvalidProfileError, Problem
from profiling_spec.resources import configs_dir
from profiling_spec.suggest import nearest
from profiling_spec.values import frozen

MAX_BYTES = 256 * 1024
MAX_FILES = 16


@frozen
class ProfileFile:
    path: str
    ready: bool = False

    @property
    def label(self) -> str:
        return os.path.basename(self.path) if self.ready else self.path


def ready_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(configs_dir().glob("*.yaml"))}


def _is_file(path: str) -> bool:
    """Unlike `os.path.isfile`, true of a pipe such as /dev/stdin."""
    return os.path.exists(path) and not os.path.isdir(path)


def find(name: str, origin: str = "") -> ProfileFile:
    """The file at this path, else the ready profile of this name."""
    path = _expanded(name)
    return ProfileFile(path) if _is_file(path) else _ready(name, path, "", origin)


def _expanded(name: str) -> str:
    return os.path.expanduser(name) if name.startswith("~/") else name


def _ready(name: str, tried: str, key: str, origin: str) -> ProfileFile:
    ready = ready_paths()
    if path := ready.get(name.removesuffix(".yaml")):
        return ProfileFile(str(path), ready=True)
    try:
        neighbours = [
            n for n in os.listdir(os.path.dirname(tried) or ".") if n.endswith((".yaml", ".yml", ".json"))
        ]
    except (OSError, ValueError):
        neighbours = []
    folder, base = os.path.split(name)
    near = [os.path.join(folder, n) for n in nearest(base, neighbours) if n != base]
    near = near or nearest(base.removesuffix(".yaml"), ready)
    remedy = f"did you mean {' or '.join(near)}?" if near else f"the ready profiles are {', '.join(ready)}"
    reason = (
        "this is a folder, not a file" if os.path.isdir(tried) else "no such file, and no such ready profile"
    )
    raise InvalidProfileError([Problem(key, reason, remedy, origin, name or '""')])


def read(file: ProfileFile, problems: list[Problem], children: tuple[ProfileFile, ...] = ()) -> Node:
    """The file's tree, laid over all that it extends."""
    from profiling_spec._yaml import parse

    root = parse(_text(file), lambda line: f"{file.label}:{line}", problems)
    if root.value is None:
        return Node({}, root.origin)
    if not isinstance(root.value, dict):
        remedy = "start from `profspec init`, and put a space after each colon"
        raise InvalidProfileError([Problem("", "a profile is a map of keys to values", remedy, root.origin)])
    return extended(root, problems, (*children, file))


def _text(file: ProfileFile) -> str:
    try:
        with open(file.path, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) <= MAX_BYTES:
            return data.decode(json.detect_encoding(data))
        reason = f"a profile may be {MAX_BYTES // 1024} KiB in size, and this file is larger"
        problem = Problem("", reason, "check that this is the profile you meant", file.label)
    except OSError as error:
        problem = Problem("", f"cannot read it: {error.strerror}", "check its permissions", file.label)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = Problem("", "this is not UTF-8 or UTF-16 text", "save it as UTF-8", f"{file.label}:{line}")
    raise InvalidProfileError([problem])


def extended(root: Node, problems: list[Problem], chain: tuple[ProfileFile, ...] = ()) -> Node:
    """`root` over the profile that it extends. `chain` is the files that led here, ending in its own."""
    link = root.value.get("extends")
    # A link that is not a name stays in the tree, to be reported with the other problems.
    if link is None or not isinstance(link.value, str) or not link.value:
        return root
    own = Node({name: node for name, node in root.value.items() if name != "extends"}, root.origin)
    try:
        return merged(read(_parent(link, chain), problems, chain), own)
    except InvalidProfileError as error:
        problems.extend(error.problems)
        return own


def _parent(link: Node, chain: tuple[ProfileFile, ...]) -> ProfileFile:
    name = link.value
    beside = os.path.join(os.path.dirname(chain[-1].path) if chain else "", _expanded(name))
    found = [path for path in (beside, f"{beside}.yaml") if _is_file(path)]
    if found and chain and name.removesuffix(".yaml") in ready_paths():
        # A local cpu_light.yaml that extends cpu_light.yaml means the ready one.
        found = [path for path in found if not (chain[-1].ready or os.path.samefile(path, chain[-1].path))]
    parent = ProfileFile(found[0]) if found else _ready(name, beside, "extends", link.origin)
    if any(os.path.samefile(parent.path, file.path) for file in chain):
        reason = f"these profiles form a cycle: {' -> '.join(file.label for file in (*chain, parent))}"
    elif len(chain) >= MAX_FILES:
        reason = f"a chain of `extends` may be {MAX_FILES} files long, and this one is longer"
    else:
        return parent
    raise InvalidProfileError([Problem("extends", reason, "remove one `extends`", link.origin, name)])
