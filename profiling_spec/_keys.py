"""Dotted keys, such as `counter_sets[0].name`."""

from collections.abc import Mapping


def child_key(key: str, step: str | int) -> str:
    if isinstance(step, int):
        return f"{key}[{step}]"
    return f"{key}.{step}" if key else step


def origin_in(origins: Mapping[str, str], key: str) -> str:
    """The origin of the key, or else of its nearest parent that has one."""
    while key and key not in origins:
        key = key[: max(key.rfind("."), key.rfind("["), 0)]
    return origins.get(key, "default")
