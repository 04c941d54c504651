"""The nearest right names for a wrong one."""

from collections.abc import Iterable

# difflib is quadratic, and names can come from a profiled program.
_COMPARED_CHARACTERS = 200


def nearest(name: str, candidates: Iterable[str]) -> list[str]:
    """Up to three candidates that resemble `name`, best first. Case, and `-` for `_`, count for nothing."""
    from difflib import SequenceMatcher

    def fold(text: str) -> str:
        return text[:_COMPARED_CHARACTERS].lower().replace("-", "_")

    wanted = fold(name)
    matcher = SequenceMatcher(b=wanted)
    scores = {}
    for candidate in candidates:
        folded = fold(candidate)
        matcher.set_seq1(folded)
        contained = min(len(wanted), len(folded)) >= 3 and (wanted in folded or folded in wanted)
        if contained:
            scores[candidate] = max(matcher.ratio(), 0.6)
        elif matcher.quick_ratio() >= 0.6 and (ratio := matcher.ratio()) >= 0.6:
            scores[candidate] = ratio
    ranked = sorted(scores, key=lambda candidate: (-scores[candidate], candidate))[:3]
    return [candidate for candidate in ranked if scores[candidate] >= scores[ranked[0]] - 0.1]


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    """A remedy for a wrong name: the nearest right ones, or else all of them."""
    known = list(candidates)
    if near := nearest(name, known):
        return f"did you mean {' or '.join(near)}?"
    return f"choose from {', '.join(known)}" if known else ""
