"""How often `compare` is wrong, on real bundles of a real workload, five a side.

Each bundle is captured in a process of its own, in a random order. There are too few for every trial to have its own,
so trials draw theirs from two pools, and are not independent of each other.
"""

import difflib
import heapq
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import profspec

UNCHANGED, PLANTED, A_SIDE, TRIALS = 56, 28, 5, 100
REQUESTS, SLOWDOWN = 50, 0.3
CULPRIT = "__main__.score"


def parse(text: str) -> list[dict]:
    return [json.loads(text) for _ in range(12)][-1]


def search(orders: list[dict]) -> int:
    return sum(len(re.findall(r"[aeiou]\w+", order["note"])) for order in orders * 4)


def score(orders: list[dict], passes: int) -> float:
    total = 0.0
    for _ in range(passes):
        for order in orders:
            for price in order["prices"]:
                total += price * 1.2 if price > 50 else price / 3
    return total


def rank(orders: list[dict]) -> list[dict]:
    return [heapq.nlargest(50, orders, key=lambda order: max(order["prices"])) for _ in range(10)][-1]


def suggest(orders: list[dict]) -> list[str]:
    return difflib.get_close_matches(orders[0]["note"], [order["note"] for order in orders[:25]])


def serve(output: str, passes: int) -> None:
    source = random.Random(1)
    words = ["apple", "orange", "under", "table", "island", "engine", "river", "stone"]
    text = json.dumps(
        [
            {"note": " ".join(source.choices(words, k=8)), "prices": source.sample(range(100), 10)}
            for _ in range(200)
        ]
    )
    with profspec.session("cpu_light", output=output):
        for _ in range(REQUESTS):
            with profspec.run("request"):
                orders = parse(text)
                search(orders)
                score(orders, passes)
                rank(orders)
                suggest(orders)


def capture(folder: Path) -> tuple[list[Path], list[Path]]:
    unchanged = [folder / f"unchanged-{n}.pspec" for n in range(UNCHANGED)]
    planted = [folder / f"planted-{n}.pspec" for n in range(PLANTED)]
    for path in random.Random(2).sample(unchanged + planted, UNCHANGED + PLANTED):
        passes = round(40 * (1 + SLOWDOWN * (path in planted)))
        subprocess.run([sys.executable, __file__, path, str(passes)], check=True)
    return unchanged, planted


def judge(unchanged_paths: list[Path], planted_paths: list[Path]) -> None:
    from profspec.analysis.compare import compare
    from profspec.bundle.reader import BundleReader

    unchanged, planted = list(map(BundleReader, unchanged_paths)), list(map(BundleReader, planted_paths))
    draw = random.Random(3)
    same: Counter[str] = Counter()
    slower: Counter[str] = Counter()
    on_top = plain = 0
    changes, shares = [], []
    for _ in range(TRIALS):
        drawn = draw.sample(unchanged, 2 * A_SIDE)
        result = compare(drawn[:A_SIDE], drawn[A_SIDE:])
        same[result["verdict"]] += 1
        plain += any(row["gates"] and row["new"] > row["base"] * 1.05 for row in result["functions"])
        result = compare(draw.sample(unchanged, A_SIDE), draw.sample(planted, A_SIDE))
        slower[result["verdict"]] += 1
        on_top += result["verdict"] == "regression" and result["functions"][0]["name"] == CULPRIT
        culprit = next(row for row in result["functions"] if row["name"] == CULPRIT)
        changes.append(culprit["change"])
        shares.append(culprit["share"])
    walls = [profspec.open(path).report()["runs"][0]["wall_ms"] for path in unchanged_paths]
    print(
        f"{TRIALS} trials each, {A_SIDE} bundles a side. Trials SHARE bundles: they draw from "
        f"{len(unchanged)} unchanged and {len(planted)} planted ones, each from its own process"
    )
    print(
        f"unchanged processes took {min(walls):.0f} to {max(walls):.0f} ms, "
        f"with a standard deviation of {statistics.stdev(walls) / statistics.mean(walls):.1%}"
    )
    print(
        f"unchanged, called a regression: {same['regression'] / TRIALS:.0%} (target: at most 5%); {dict(same)}"
    )
    print(f"  a plain 5% threshold on the same functions: {plain / TRIALS:.0%}")
    print(
        f"planted, caught with {CULPRIT} on top: {on_top / TRIALS:.0%} (target: at least 90%); {dict(slower)}"
    )
    print(
        f"  it holds {statistics.median(shares):.0%} of the time, does {SLOWDOWN:.0%} more work, "
        f"and its median estimate was {statistics.median(changes):+.1%}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        judge(*capture(Path(folder)))


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
