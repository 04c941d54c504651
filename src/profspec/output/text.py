"""Names and figures as a person reads them."""

_TIME_UNITS = (
    (60_000_000, 3_600_000, "h"),
    (1000, 1000, "s"),
    (1, 1, "ms"),
    (0.001, 0.001, "us"),
    (0, 1e-6, "ns"),
)


def printable(text: object) -> str:
    """Escape all that could steer a terminal or break a line. Names come from the program, and hold anything."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in plain)


def encodable(text: str, encoding: str | None) -> str:
    """Escape what a stream of this encoding cannot hold."""
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def cell_count(text: str) -> int:
    """How many of a terminal's cells printable text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _three_digits(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2}f}"


def duration(ms: float) -> str:
    if not ms:
        return "0 ms"
    scale, unit = next((scale, unit) for start, scale, unit in _TIME_UNITS if abs(ms) >= start)
    return f"{round(ms / scale) if unit == 'ns' else _three_digits(ms / scale)} {unit}"


def size(count: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if abs(count) >= 1 << power:
            return f"{_three_digits(count / (1 << power))} {unit}"
    return f"{count:.0f} B"


def number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else _three_digits(value)


def quantity(value: float, unit: str) -> str:
    """A counter's or a metric's value, in the unit that the report gives."""
    if unit == "ms":
        return duration(value)
    if unit == "bytes":
        return size(value)
    return number(value) if unit in ("count", "") else f"{number(value)} {unit}"


def share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else ""


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
