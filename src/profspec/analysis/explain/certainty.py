"""How far an explanation can be trusted, and what would make it surer."""

from collections.abc import Iterator

from profspec.analysis.explain.evidence import Evidence
from profspec.analysis.explain.intervals import length
from profspec.analysis.explain.timeline import Timeline

_WORTH_A_NOTE = 0.1
"""Of the run's wall time."""


def basis(evidence: Evidence) -> dict[str, str]:
    """For each part of the breakdown: `measured`, `estimated`, or `unknown` if its time is in another part."""
    detailed = evidence.run.detailed
    sampled = detailed and evidence.captured("stack_samples")
    on_device = evidence.captured("dispatch_events") or evidence.captured("device_queue_events")
    imported = "imported" in evidence.stream.begin
    found = {
        "running": "estimated" if sampled or evidence.run.cpu_ns is not None else "unknown",
        "gil": "estimated" if sampled else "unknown",
        "device": "measured" if detailed and on_device else "unknown",
        "queued": "measured" if detailed and evidence.captured("queue_events") else "estimated",
        "blocked": "estimated" if sampled or not evidence.run.task else "unknown",
        "awaiting": "estimated" if sampled or evidence.run.task else "unknown",
    }
    return found | dict.fromkeys(("blocked", "awaiting") if imported else (), "unknown")


def missing_families(evidence: Evidence, timeline: Timeline) -> list[str]:
    """Those that would tell more about a part that matters."""
    if "imported" in evidence.stream.begin:
        return []
    run, enough = evidence.run, evidence.run.wall_ns * _WORTH_A_NOTE
    useful = {
        "stack_samples": run.wall_ns - length(timeline.states["queued"]) > enough or bool(run.task),
        "queue_events": run.queue_wait_ns > enough or bool(run.pending),
    }
    return [family for family, wanted in useful.items() if wanted and not evidence.captured(family)]


def notes(evidence: Evidence, timeline: Timeline) -> Iterator[str]:
    run, missing = evidence.run, missing_families(evidence, timeline)
    rest = "awaiting" if run.task else "blocked"
    if "imported" in evidence.stream.begin:
        yield (
            "An imported trace does not say whether a thread ran or waited. A model's nodes are counted as running, "
            f"and all the time that it does not account for as {rest}."
        )
    if not run.finished:
        yield "The run had not ended when the bundle was last written, so this covers only its start."
    if not run.detailed:
        yield (
            "`runs` in the profile left out this run's detail, so only its totals are known: "
            f"running is its CPU time, and all that is not running or queued is counted as {rest}."
        )
    if "stack_samples" in missing:
        yield (
            f"Without samples, running is the run's CPU time, and other waits are all counted as {rest}. "
            "Add `stack_samples` to `data_families` to tell them apart, and to see who held the GIL or the event loop."
        )
    elif (
        run.detailed
        and evidence.captured("stack_samples")
        and timeline.inferred > run.wall_ns * _WORTH_A_NOTE
    ):
        short = timeline.inferred < 10 * evidence.period
        yield (
            f"No sample covers {timeline.inferred / run.wall_ns:.0%} of the run. That time is running as far as "
            f"the run's CPU time goes, and otherwise {rest}.{' Raise `sampling.rate_hz`.' if short else ''}"
        )
    if "queue_events" in missing:
        yield (
            "Queued is at most the sum of its work items' waits. "
            "Add `queue_events` to `data_families` to measure it, and to see who held the workers."
        )
