"""The checks, each of which yields what it finds wrong."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from profiling_spec.families import COUNTED, FAMILY_BY_NAME, FILTERED, DataFamily, family_named, family_names
from profiling_spec.filters import glob_matches
from profiling_spec.producer import Backend
from profspec._reading import Bundle
from profspec.capture.needs import offered_families
from profspec.capture.registry import GROUP, load_backend
from profspec.testing._leftovers import leftovers, leftovers_in_fresh_process
from profspec.testing._trial import Profile, TrialError, Workload

_PATTERN = "executable_function_pattern"
_FIRST = {"command_buffer_id": 1, "command_index": 0, "physical_device_ordinal": 0, "queue_ordinal": 0}
_NEVER = {_PATTERN: "no op has this name", **dict.fromkeys(_FIRST, 987_654)}
_METADATA = "executable_metadata"
_NOT_METADATA = {"thread", "loss", "problem", "unmatched", "progress", "run", "late_work"}
_NOT_METADATA |= {"counter_set", "counter", "metric", "child_process", "visit"}


class ConformanceError(AssertionError):
    """A backend broke a promise. `failures` has a sentence for each."""

    def __init__(self, backend: str, failures: Iterable[str]) -> None:
        self.failures = tuple(dict.fromkeys(failures))
        super().__init__("\n  ".join([f"the backend {backend} does not conform:", *self.failures]))


def check_backend(
    name: str,
    workload: Callable[[], object] | Sequence[str | os.PathLike[str]],
    *,
    profile: Mapping[str, Any] | None = None,
    filters: Mapping[str, str | int] | None = None,
    unavailable: Iterable[str] = (),
) -> None:
    """Raise `ConformanceError` unless the installed backend of this name does what it advertises.

    `workload` gives each of its families something to record. It is done many times: a function is called in this
    process, and a command is started by `profspec run`. `profile` holds settings for every capture. `filters` has,
    for any predicate, a value that some op of the workload matches. `unavailable` names the families that this
    machine lacks the means for, which must then be refused.
    """
    if isinstance(workload, str):
        raise TypeError("a workload is a function, or a command as a list of its words")
    backend = load_backend(name)
    if backend is None:
        raise ConformanceError(name, [f"no installed package has it in the entry-point group {GROUP}"])
    work = Workload(workload if callable(workload) else tuple(os.fspath(word) for word in workload))
    missing = DataFamily(sum({family_named(each) for each in unavailable}))
    subject = _Subject(name, backend, work, profile or {}, filters or {}, missing)
    if failures := list(_failures(subject)):
        raise ConformanceError(name, failures)


@attrs.frozen
class _Subject:
    name: str
    backend: Backend
    workload: Workload
    settings: Profile
    filters: Mapping[str, str | int]
    unavailable: DataFamily

    @property
    def families(self) -> DataFamily:
        offered = offered_families(self.backend)
        return offered ^ (offered & self.unavailable)

    def profile(
        self, families: DataFamily, counters: list[str] | None = None, **predicates: object
    ) -> Profile:
        profile = {**self.settings, "backends": [self.name], "data_families": list(family_names(families))}
        selection = dict(profile.pop("capture_filter", {})) if families & FILTERED else {}
        if DataFamily.EXECUTABLE_TRACES in families:
            selection.setdefault(_PATTERN, self.filters.get(_PATTERN, "*"))
        profile["capture_filter"] = selection | predicates
        if not families & COUNTED:
            profile.pop("counter_sets", None)
        elif counters or "counter_sets" not in profile:
            profile["counter_sets"] = [
                {"name": "conformance", "counters": counters or self._counters(families)}
            ]
        return profile

    def _counters(self, families: DataFamily) -> list[str]:
        """Those that this machine can count together. If there are none, one whose refusal says why."""
        offered = sorted(
            {counter for each in self.backend.producers for counter in each.capabilities.counters}
        )
        working: list[str] = []
        for counter in offered:
            if not self.workload.refusal(self.profile(families & COUNTED, [*working, counter])):
                working.append(counter)
        return working or offered[:1] or ["cpu_time"]


def _failures(subject: _Subject) -> Iterator[str]:
    yield from _guarded("refusals", _refusals(subject))
    # Before any capture, which would hide a hook that is installed only once.
    yield from _guarded("leftovers", _leftovers(subject))
    for family in subject.families:
        yield from _guarded(_name(family), _records(subject, family))
    predicates = {name for each in subject.backend.producers for name in each.capabilities.predicates}
    for predicate in sorted(predicates):
        yield from _guarded(predicate, _filtering(subject, predicate))


def _guarded(label: str, check: Iterator[str]) -> Iterator[str]:
    try:
        yield from (f"{label}: {failure}" for failure in check)
    except TrialError as error:
        yield f"{label}: the capture did not work: {error}"


def _name(family: DataFamily) -> str:
    return family_names(family)[0]


def _refusals(subject: _Subject) -> Iterator[str]:
    if not subject.families:
        yield "no family is left to check"
    for name, family in FAMILY_BY_NAME.items():
        if family not in subject.families and not subject.workload.refusal(subject.profile(family)):
            why = "is said to be unavailable" if family in subject.unavailable else "is not advertised"
            yield f"{name} {why}, and was not refused"


def _leftovers(subject: _Subject) -> Iterator[str]:
    profiles = [subject.profile(family) for family in subject.families]
    yield from leftovers_in_fresh_process(profiles) if subject.workload.command else leftovers(profiles)


def _by_family(bundle: Bundle) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = defaultdict(list)
    for record in bundle.records():
        if record.family_name or record.kind not in _NOT_METADATA:
            found[record.family_name or _METADATA].append(record)
    return found


def _records(subject: _Subject, family: DataFamily) -> Iterator[str]:
    # A backend may describe only the code that its other records refer to.
    profile = subject.profile(subject.families if _name(family) == _METADATA else family)
    if reason := subject.workload.refusal(profile):
        yield f"advertised, and refused: {reason}"
        return
    bundle = subject.workload.capture(profile)
    found = _by_family(bundle)
    planned = {_METADATA, *family_names(subject.workload.plan(profile).families)}
    yield from (
        f"records of {name} came too, though it was not selected" for name in sorted({*found} - planned)
    )
    records = found[_name(family)]
    if not records:
        yield "advertised, and the workload gave no record"
    elif family in COUNTED:
        yield from _counters(profile, records, bundle)
    elif family == DataFamily.DEVICE_METRICS:
        undescribed = {each.metric for each in records} - {each.name for each in bundle.records("metric")}
        yield from (f"no `metric` record describes {name}" for name in sorted(undescribed))
    if not (health := bundle.report()["health"])["complete"]:
        yield f"the bundle is not complete: {[*health['problems'], *health['dropped']]}"


def _counters(profile: Profile, records: list[Any], bundle: Bundle) -> Iterator[str]:
    sets = {each.id: each.name for each in bundle.records("counter_set")}
    described = {(sets.get(each.set), each.name) for each in bundle.records("counter")}
    counted = {(sets.get(each.set), each.counter) for each in records}
    for counter_set in profile["counter_sets"]:
        for counter in counter_set["counters"]:
            if (counter_set["name"], counter) not in described:
                yield f"{counter} lacks its `counter` record, or its set's `counter_set` record"
            elif (counter_set["name"], counter) not in counted:
                yield f"{counter} was accepted, and has no value"


def _filtering(subject: _Subject, predicate: str) -> Iterator[str]:
    if predicate not in _NEVER:
        yield f"advertised, and no such predicate exists; they are {', '.join(_NEVER)}"
        return
    families = DataFamily(0)
    for producer in subject.backend.producers:
        if predicate in producer.capabilities.predicates:
            families |= producer.capabilities.families & subject.families & FILTERED
    if not families:
        return
    # A driver may know this of only some of its ops. The predicate is then refused with the other families.
    usual = {predicate: subject.filters.get(predicate, _FIRST.get(predicate, "*"))}
    accepted = [
        each for each in families if not subject.workload.refusal(subject.profile(each, None, **usual))
    ]
    families = DataFamily(sum(accepted)) or families

    def kept(**predicates: object) -> list[Any]:
        found = _by_family(subject.workload.capture(subject.profile(families, None, **predicates)))
        return [record for name in family_names(FILTERED) for record in found[name]]

    never = {predicate: _NEVER[predicate]}
    # Refusing a device that does not exist is as good as matching nothing.
    if not subject.workload.refusal(subject.profile(families, None, **never)):
        for name in sorted({record.family_name for record in kept(**never)}):
            yield f"{_NEVER[predicate]!r} matches no op, and records of {name} came"
    value = subject.filters.get(predicate, _FIRST.get(predicate))
    if value is None:
        value = min(_op_names(kept()), default="*")
    matching = kept(**{predicate: value})
    if not matching:
        yield f"{value!r} kept no record; if the workload has no such op, give another value in `filters`"
    if predicate == _PATTERN:
        strays = sorted(name for name in _op_names(matching) if not glob_matches(str(value), name))
        yield from (f"{value!r} kept the op {name!r}" for name in strays[:3])


def _op_names(records: list[Any]) -> set[str]:
    return {name for each in records if (name := getattr(each, "op_name", getattr(each, "name", "")))}
