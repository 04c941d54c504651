"""The suite must fail each backend that breaks one promise, and name that promise alone."""

import importlib
import sys

import pytest

from profspec.testing import ConformanceError, check_backend

SOURCE = """
import colorsys, contextlib, gc, os, sys, tempfile, threading
from profiling_spec import Backend, Capabilities, DataFamily, Problem
from profiling_spec.records import Counter, CounterRange, CounterSetRecord, Metric, MetricSample, Op

FAULT = {fault!r}
cleanup = contextlib.ExitStack()


def leak():
    if FAULT == "hook" and print not in gc.callbacks:
        gc.callbacks.append(hook := lambda *_: None)
        cleanup.callback(gc.callbacks.remove, hook)
    if FAULT == "patch":
        cleanup.callback(setattr, colorsys, "rgb_to_hls", colorsys.rgb_to_hls)
        colorsys.rgb_to_hls = lambda *_: None
    if FAULT == "thread":
        thread = threading.Thread(target=(done := threading.Event()).wait, daemon=True)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(done.set)
    if FAULT == "descriptor":
        cleanup.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    if FAULT == "file":
        tempfile.NamedTemporaryFile(delete=False).close()


class Producer:
    name = "producer"
    capabilities = Capabilities(
        DataFamily.HOST_EXECUTION_EVENTS | DataFamily.DEVICE_METRICS | DataFamily.COUNTER_RANGES,
        predicates={{"executable_function_pattern"}},
        counters={{"apples", "pears"}},
    )

    def refusals(self, assignment):
        if FAULT == "refuses" and DataFamily.DEVICE_METRICS in assignment.families:
            yield Problem("data_families", "no sensor")
        if FAULT == "launcher only" and assignment.command is None and not os.environ.get("UNDER_LAUNCHER"):
            yield Problem("backends", "it needs profspec run")

    def start(self, context):
        families, options, write = context.assignment.families, context.assignment.options, context.recorder.write
        if FAULT == "crashes" and DataFamily.DEVICE_METRICS in families:
            raise RuntimeError("no luck")
        leak()
        if DataFamily.HOST_EXECUTION_EVENTS in families or FAULT == "unselected":
            selection = options.capture_filter
            for name in ("a", "b"):
                matches = selection.matches("a" if FAULT == "filters all or none" else name)
                if FAULT == "filters all" and selection.active_predicates:
                    continue
                if matches or FAULT == "ignores the filter":
                    write(Op(name, context.now(), 1))
        if DataFamily.DEVICE_METRICS in families and FAULT != "silent":
            write(Metric("other" if FAULT == "undescribed" else "heat", "C", "how hot"))
            write(MetricSample(context.now(), "heat", 20.0))
            if FAULT == "loses":
                context.recorder.count_loss(DataFamily.DEVICE_METRICS, "carelessness")
        for id, counters in enumerate(options.counter_sets, 1):
            write(CounterSetRecord(id, counters.name))
            for name in counters.counters:
                write(Counter(id, name, "count", "an orchard"))
                if (FAULT, name) != ("counter", "pears"):
                    write(CounterRange(id, name, 1, context.now(), 1))
        return self

    def flush(self):
        pass

    def stop(self):
        pass


backend = Backend("subject", "a backend with one fault", [Producer()])
"""


@pytest.fixture
def subject(install_backend, request):
    def install(fault):
        module = importlib.import_module(install_backend("subject", SOURCE.format(fault=fault)))
        request.addfinalizer(module.cleanup.close)

    return install


def failures(workload=lambda: None, **arguments):
    with pytest.raises(ConformanceError) as caught:
        check_backend("subject", workload, **arguments)
    return caught.value.failures


def test_it_passes_with_no_fault(subject):
    subject(None)
    assert check_backend("subject", lambda: None) is None


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("silent", "device_metrics: advertised, and the workload gave no record"),
        ("refuses", "device_metrics: advertised, and refused: subject: no sensor"),
        ("crashes", "could not start: RuntimeError: no luck"),
        ("undescribed", "device_metrics: no `metric` record describes heat"),
        ("loses", "device_metrics: the bundle is not complete"),
        ("counter", "counter_ranges: pears was accepted, and has no value"),
        ("unselected", "records of host_execution_events came too"),
        ("ignores the filter", "executable_function_pattern: "),
        ("filters all or none", "executable_function_pattern: 'a' kept the op 'b'"),
        ("filters all", "executable_function_pattern: 'a' kept no record"),
        ("hook", "a failed begin left a change to gc.callbacks"),
        ("patch", "a failed begin left a patch on colorsys.rgb_to_hls"),
        ("thread", "a failed begin left the thread"),
        ("descriptor", "a failed begin left descriptor"),
        ("file", "a failed begin left the file"),
    ],
)
def test_a_fault_is_named(subject, fault, expected):
    subject(fault)
    assert [failure for failure in failures() if expected not in failure] == []


def test_a_family_that_is_said_to_be_unavailable_must_be_refused(subject):
    subject(None)
    assert failures(unavailable=["device_metrics"]) == (
        "refusals: device_metrics is said to be unavailable, and was not refused",
    )


def test_a_family_that_is_unavailable_is_not_asked_for_records(subject):
    subject("refuses")
    assert check_backend("subject", lambda: None, unavailable=["device_metrics"]) is None


def test_a_backend_may_work_only_under_the_launcher(subject):
    subject("launcher only")
    command = ["env", "UNDER_LAUNCHER=1", sys.executable, "-c", "pass"]
    assert check_backend("subject", command, filters={"executable_function_pattern": "a"}) is None


def test_a_command_that_fails_and_a_leak_in_a_fresh_process_are_named(subject):
    subject("hook")
    found = failures([sys.executable, "-c", "raise SystemExit('no input')"])
    assert found[0] == "leftovers: a failed begin left a change to gc.callbacks"
    assert found[1] == "host_execution_events: the capture did not work: exit status 1: no input"


def test_a_backend_that_is_not_installed_is_named():
    assert "no installed package" in failures()[0]
