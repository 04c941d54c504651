"""Durations, sizes and rates as a profile writes them."""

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


def with_unit(amount: float, units: dict[str, int]) -> str:
    """The amount in the largest unit that divides it, so that reading it back loses nothing."""
    exact = [
        unit for unit, size in units.items() if isinstance(amount, int) and amount and amount % size == 0
    ]
    return f"{amount // units[exact[-1]]} {exact[-1]}" if exact else f"{amount} {next(iter(units))}"
