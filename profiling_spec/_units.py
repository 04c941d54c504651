"""Numbers, durations, sizes and rates as a profile writes them."""

import re

DURATION = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
SIZE = {
    "B": 1,
    "kB": 10**3,
    "KiB": 2**10,
    "MB": 10**6,
    "MiB": 2**20,
    "GB": 10**9,
    "GiB": 2**30,
    "TB": 10**12,
    "TiB": 2**40,
}
RATE = {"Hz": 1, "kHz": 10**3, "MHz": 10**6}

# Keys are case-folded, which turns the micro sign into the Greek letter.
_LONG_FORMS = {
    "\N{GREEK SMALL LETTER MU}s": "us",
    **dict.fromkeys(("microsecond", "microseconds"), "us"),
    **dict.fromkeys(("msec", "millisecond", "milliseconds"), "ms"),
    **dict.fromkeys(("sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("mins", "minute", "minutes"), "min"),
    **dict.fromkeys(("hour", "hours"), "h"),
    **dict.fromkeys(("byte", "bytes"), "b"),
}
_QUANTITY = (
    r"(0x[0-9a-f]+|0b[01]+|0o[0-7]+)|([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?)\s*([^\W\d]*)"
)
_LONGEST_QUANTITY = 64


def amount_of(value: object, units: dict[str, int]) -> tuple[int | float, bool] | None:
    """The amount in the smallest unit, and whether a unit was written. None if it is no such quantity."""
    if isinstance(value, bool) or (isinstance(value, int) and value.bit_length() > 128):
        return None
    text = re.sub(r"(?<=[0-9a-f])_(?=[0-9a-f])", "", str(value).strip().casefold())
    if len(text) > _LONGEST_QUANTITY or not (match := re.fullmatch(_QUANTITY, text)):
        return None
    if match[1]:
        return int(match[1], 0), False
    sizes = {"": 1} | {unit.casefold(): size for unit, size in units.items()}
    if (size := sizes.get(_LONG_FORMS.get(match[3], match[3]))) is None:
        return None
    if match[2].isdigit():
        return int(match[2]) * size, bool(match[3])
    from fractions import Fraction  # It brings `decimal`, which takes milliseconds to import.

    # Exact arithmetic, so that 0.1 s is 100 ms to the nanosecond.
    amount = Fraction(match[2]) * size
    return int(amount) if amount.denominator == 1 else float(amount), bool(match[3])


def with_unit(amount: float, units: dict[str, int]) -> str:
    """The amount in the largest unit that divides it, so that reading it back loses nothing."""
    exact = [
        unit for unit, size in units.items() if isinstance(amount, int) and amount and amount % size == 0
    ]
    return f"{amount // units[exact[-1]]} {exact[-1]}" if exact else f"{amount} {next(iter(units))}"
