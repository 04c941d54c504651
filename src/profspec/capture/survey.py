"""What this machine can capture, and why not: found by planning a small profile for each thing."""

from collections.abc import Iterator

import attrs

from profiling_spec.errors import InvalidProfileError, UnsupportedSelectionError
from profiling_spec.families import COUNTED, DataFamily, family_names
from profiling_spec.filters import CaptureFilter
from profiling_spec.options import CounterSet, ProfileOptions
from profiling_spec.producer import Backend
from profspec.capture.interpreter import why_no_capture
from profspec.capture.needs import offered_families
from profspec.capture.plan import make_plan
from profspec.capture.registry import BrokenBackendError, backend_names, load_backend, why_absent


@attrs.frozen
class BackendSurvey:
    """Each reason is None for what works here."""

    name: str
    summary: str
    reason: str | None
    families: dict[str, str | None] = attrs.Factory(dict)
    counters: dict[str, str | None] = attrs.Factory(dict)
    counter_summaries: dict[str, str] = attrs.Factory(dict)


def survey() -> Iterator[BackendSurvey]:
    for name in backend_names():
        try:
            if backend := load_backend(name):
                yield _survey_of(name, backend)
        except BrokenBackendError as error:
            yield BackendSurvey(name, "", why_no_capture() or str(error))


def _survey_of(name: str, backend: Backend) -> BackendSurvey:
    absence = why_no_capture() or why_absent(backend)
    offers = [producer.capabilities for producer in backend.producers]
    summaries = {counter: text for offer in offers for counter, text in offer.counter_summaries.items()}
    places = {counter: place for place, counter in enumerate(summaries)}
    counted = {
        (counter, family): absence or _why_refused(name, family, counter)
        for offer in offers
        for family in offer.families & COUNTED
        for counter in sorted(offer.counters, key=lambda counter: (places.get(counter, len(places)), counter))
    }
    counters = {
        counter: _unless_one_works([reason for (each, _), reason in counted.items() if each == counter])
        for counter, _ in counted
    }
    families = {}
    for family in offered_families(backend):
        if family in COUNTED:
            reason = _unless_one_works([reason for (_, each), reason in counted.items() if each == family])
        else:
            reason = absence or _why_refused(name, family)
        families[family_names(family)[0]] = reason
    return BackendSurvey(
        name, backend.summary, _unless_one_works(list(families.values())), families, counters, summaries
    )


def _unless_one_works(reasons: list[str | None]) -> str | None:
    return None if None in reasons else next(iter(reasons), "it offers nothing")


def _why_refused(backend: str, family: DataFamily, counter: str | None = None) -> str | None:
    options = ProfileOptions(
        data_families=family,
        backends=(backend,),
        counter_sets=[CounterSet("probe", (counter,))] if counter else [],
        capture_filter=CaptureFilter("*" if family == DataFamily.EXECUTABLE_TRACES else None),
    )
    try:
        make_plan(options)
    except (InvalidProfileError, UnsupportedSelectionError) as error:
        problem = error.problems[0]
        reason = problem.reason.removeprefix(f"{backend}: ")
        helps = counter and problem.remedy and "profspec list" not in problem.remedy
        return f"{reason}: {problem.remedy}" if helps else reason
    return None
