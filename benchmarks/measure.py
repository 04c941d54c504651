"""Measures ratios on a noisy machine.

Wall time swings too much between processes, so each variant is switched on and off inside one process, in many short
pairs, and the median of the pairs' ratios is taken. An off/off control beside it shows what the method can resolve.
"""

import contextlib
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager

Variant = Callable[[], AbstractContextManager[object]]
CONTROL = "off/off control"
WAKER = "a process that only wakes as often"


@contextlib.contextmanager
def waker(rate_hz: int) -> Iterator[Variant]:
    """Gives a second control, for a sampler. Where virtual cores share a real one, waking one slows the other."""
    source = f"import time\nprint(flush=True)\nwhile True: time.sleep({1 / rate_hz})"
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as process:

        @contextlib.contextmanager
        def waking() -> Iterator[None]:
            process.send_signal(signal.SIGCONT)
            yield
            process.send_signal(signal.SIGSTOP)

        try:
            process.stdout.readline()
            process.send_signal(signal.SIGSTOP)
            yield waking
        finally:
            process.kill()


def seconds(
    work: Callable[[], object], variant: Variant = contextlib.nullcontext, whole: bool = False
) -> float:
    """The time of `work` under `variant`; with `whole`, entering and leaving the variant count too."""
    outer = time.perf_counter()
    with variant():
        start = time.perf_counter()
        work()
        inner = time.perf_counter() - start
    return time.perf_counter() - outer if whole else inner


def paired_ratios(
    work: Callable[[], object],
    variants: Mapping[str, Variant],
    *,
    pairs: int = 31,
    base: Variant = contextlib.nullcontext,
    whole: bool = False,
) -> dict[str, float]:
    """For the control and each variant, the median of its time over the time under `base` just before or after."""
    compared = {CONTROL: base, **variants}
    ratios: dict[str, list[float]] = {name: [] for name in compared}
    for variant in compared.values():
        seconds(work, variant)
    for pair in range(pairs):
        for name, variant in compared.items():
            order = (base, variant) if pair % 2 else (variant, base)
            first, second = (seconds(work, each, whole) for each in order)
            ratios[name].append(second / first if pair % 2 else first / second)
    return {name: statistics.median(values) for name, values in ratios.items()}


def show(title: str, figures: Mapping[str, float], targets: Mapping[str, float] | None = None) -> None:
    """Print figures, each beside the most that it should be, if it has a target."""
    print(f"\n{title}")
    width = max(map(len, figures))
    for name, figure in figures.items():
        target = (targets or {}).get(name)
        verdict = "" if target is None else f"  target {target:g}: {'met' if figure <= target else 'MISSED'}"
        print(f"  {name:<{width}}  {figure:8.3f}{verdict}", flush=True)
