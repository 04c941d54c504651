"""The plan's rules, on a made-up machine, so that they hold whichever real backends exist."""

import sys
from types import SimpleNamespace

import attrs
import pytest

from profiling_spec.errors import InvalidProfileError, Problem, UnsupportedSelectionError
from profiling_spec.families import COUNTED
from profiling_spec.families import DataFamily as F
from profiling_spec.loading import load
from profiling_spec.producer import Backend, Capabilities
from profspec.capture import registry
from profspec.capture.plan import make_plan
from profspec.capture.survey import survey

PATTERN = "executable_function_pattern"


@attrs.frozen
class Fake:
    name: str
    capabilities: Capabilities
    refusals: object


def producer(name, families, refusals=lambda assignment: (), **offer):
    return Fake(name, Capabilities(families, **offer), refusals)


def no_hardware_counters(assignment):
    for set_index, counter_set in enumerate(assignment.options.counter_sets):
        for index, counter in enumerate(counter_set.counters):
            if counter == "cycles":
                yield Problem(f"counter_sets[{set_index}].counters[{index}]", "no hardware counters")


def device(name, absent=None):
    kernels = F.DISPATCH_EVENTS | F.QUEUE_EVENTS | F.EXECUTABLE_METADATA
    producers = [
        producer("kernels", kernels, predicates={PATTERN, "command_index"}),
        producer("metrics", F.DEVICE_METRICS, lambda _: [Problem("data_families", "no NVML")]),
    ]
    return Backend(name, "", producers, kernels, absent=lambda: absent)


@pytest.fixture
def machine(monkeypatch):
    """The installed backends, by name. A test may change them."""
    cpu = [
        producer("sampler", F.STACK_SAMPLES),
        producer("ops", F.HOST_EXECUTION_EVENTS, predicates={PATTERN}),
        producer("calls", F.HOST_EXECUTION_EVENTS, predicates={PATTERN}, settings={"tracing.python_calls"}),
        producer("metadata", F.EXECUTABLE_METADATA),
        producer("queues", F.QUEUE_EVENTS),
        producer("regions", F.COMMAND_REGION_EVENTS, predicates={"queue_ordinal"}),
        producer("usage", COUNTED, counters={"cpu_time", "minor_faults"}),
        producer("perf", F.COUNTER_SAMPLES, no_hardware_counters, counters={"cycles", "migrations"}),
        producer("metrics", F.DEVICE_METRICS),
    ]
    backends = {
        "cpu": Backend("cpu", "", cpu, F.QUEUE_EVENTS | F.HOST_EXECUTION_EVENTS | F.EXECUTABLE_METADATA),
        "memory": Backend("memory", "", [producer("heap", F.MEMORY_EVENTS)]),
        "opencl": device("opencl", absent="no OpenCL platform"),
        "cuda": device("cuda"),
    }

    class Module(SimpleNamespace):
        def __getattr__(self, name):
            if name not in backends:
                raise AttributeError(name)
            return backends[name]

    monkeypatch.setitem(sys.modules, "made_up", Module())
    for finder in ("_declared_in_folders", "_declared_anywhere"):
        monkeypatch.setattr(registry, finder, lambda _: {name: {f"made_up:{name}"} for name in backends})
    return backends


def plan(**profile):
    return make_plan(load(profile, env=False))


def served(made):
    return {f"{step.backend}.{step.producer.name}": step.assignment.families for step in made.steps}


def refused(**profile):
    with pytest.raises(UnsupportedSelectionError) as caught:
        plan(**profile)
    return caught.value.problems


def counters(*names):
    return [{"name": "set", "counters": list(names)}]


pytestmark = pytest.mark.usefixtures("machine")


def test_records_that_refer_to_code_bring_their_metadata():
    assert plan(data_families=["stack_samples"]).to_json() == {
        "families": ["executable_metadata", "stack_samples"],
        "implied": {"executable_metadata": "stack_samples"},
        "producers": [
            {"backend": "cpu", "producer": "sampler", "families": ["stack_samples"]},
            {"backend": "cpu", "producer": "metadata", "families": ["executable_metadata"]},
        ],
    }
    assert plan(data_families=["device_metrics"]).implied == {}


def test_the_host_describes_code_for_a_backend_that_cannot():
    assert set(served(plan(data_families=["memory_events"]))) == {"cpu.metadata", "memory.heap"}
    assert set(served(plan(data_families=["memory_events"], backends=["memory"]))) == {"memory.heap"}


def test_a_profile_that_selects_nothing_needs_no_backend(machine):
    machine.clear()
    assert plan().steps == ()


def test_the_command_reaches_every_assignment():
    made = make_plan(load({"data_families": ["stack_samples"]}, env=False), ("python", "app.py"))
    assert {step.assignment.command for step in made.steps} == {("python", "app.py")}


def test_a_producer_with_a_switch_is_planned_only_when_it_is_on():
    assert "cpu.calls" not in served(plan(data_families=["host_execution_events"]))
    made = plan(tracing={"python_calls": True})
    assert set(served(made)) == {"cpu.ops", "cpu.calls", "cpu.metadata"}
    assert made.implied["host_execution_events"] == "tracing.python_calls"


def test_a_switch_that_nothing_serves_is_refused(machine):
    machine["cpu"] = Backend("cpu", "", [producer("ops", F.HOST_EXECUTION_EVENTS)])
    assert [each.key for each in refused(tracing={"python_calls": True})] == ["tracing.python_calls"]


def test_work_callbacks_bring_queue_events():
    made = make_plan(load({}, env=False), work_callbacks=True)
    assert served(made) == {"cpu.queues": F.QUEUE_EVENTS}
    assert made.implied == {"queue_events": "work_callbacks"}


def test_lightweight_statistics_adds_to_each_backend_its_own():
    made = plan(flags=["lightweight_statistics"], backends=["cpu", "cuda"])
    assert served(made) == {
        "cpu.ops": F.HOST_EXECUTION_EVENTS,
        "cpu.metadata": F.EXECUTABLE_METADATA,
        "cpu.queues": F.QUEUE_EVENTS,
        "cuda.kernels": F.DISPATCH_EVENTS | F.QUEUE_EVENTS | F.EXECUTABLE_METADATA,
    }
    assert set(made.implied.values()) == {"lightweight_statistics"}
    assert refused(flags=["lightweight_statistics"], backends=["memory"])[0].value == "memory"


def test_a_lightweight_family_that_the_backend_lacks_is_refused(machine):
    machine["cpu"] = Backend("cpu", "", [producer("ops", F.HOST_EXECUTION_EVENTS)], F.QUEUE_EVENTS)
    (problem,) = refused(flags=["lightweight_statistics"])
    assert "queue_events" in problem.reason


def test_only_the_producers_of_the_wanted_counters_are_planned():
    made = plan(data_families=["counter_samples"], counter_sets=counters("cpu_time"))
    assert set(served(made)) == {"cpu.usage", "cpu.ops", "cpu.metadata"}
    assert made.implied["host_execution_events"] == "counter_samples"


def test_a_misspelt_counter_gets_the_nearest_name():
    (problem,) = refused(data_families=["counter_ranges"], counter_sets=counters("minor_fault"))
    assert (problem.key, problem.remedy) == ("counter_sets[0].counters[0]", "did you mean minor_faults?")


def test_a_counter_must_be_offered_for_each_counter_family():
    families = ["counter_samples", "counter_ranges"]
    (problem,) = refused(data_families=families, counter_sets=counters("cpu_time", "migrations"))
    assert problem.value == "migrations"
    assert problem.reason.endswith("for counter_ranges")


def test_a_family_that_no_selected_backend_offers_says_which_would():
    (problem,) = refused(data_families=["dispatch_events"])
    assert problem.value == "dispatch_events"
    assert "cuda or opencl" in problem.remedy


def test_each_backend_must_serve_all_that_it_offers():
    (problem,) = refused(data_families=["device_metrics"], backends=["cpu", "cuda"])
    assert problem.reason == "cuda: no NVML"


def test_only_a_named_backend_must_be_present_and_useful(machine):
    assert [each.value for each in refused(data_families=["stack_samples"], backends=["cpu", "memory"])] == [
        "memory"
    ]
    assert [each.value for each in refused(data_families=["stack_samples"], backends=["cpu", "cuda"])] == [
        "cuda"
    ]
    (problem,) = refused(data_families=["queue_events"], backends=["cpu", "opencl"])
    assert problem.reason == "opencl: no OpenCL platform"
    del machine["memory"]
    assert plan(data_families=["stack_samples"]).steps


def test_a_misspelt_backend_gets_the_nearest_name():
    assert (
        refused(data_families=["queue_events"], backends=["cpu", "cudda"])[0].remedy == "did you mean cuda?"
    )


def test_device_is_every_api_that_is_present(machine):
    profile = {"data_families": ["dispatch_events"], "backends": ["device"]}
    assert set(served(plan(**profile))) == {"cuda.kernels"}
    assert len(plan(data_families=["dispatch_events"], backends=["device", "cuda"]).steps) == 1
    machine["cuda"] = device("cuda", absent="no driver")
    assert refused(**profile)[0].reason == "opencl: no OpenCL platform\ncuda: no driver"


@pytest.mark.parametrize(
    ("families", "predicates", "key"),
    [
        (["stack_samples"], {PATTERN: "*"}, f"capture_filter.{PATTERN}"),
        (["host_execution_events"], {PATTERN: "*", "command_index": 0}, "capture_filter.command_index"),
        (
            ["host_execution_events", "command_region_events"],
            {PATTERN: "*", "queue_ordinal": 0},
            "capture_filter",
        ),
    ],
)
def test_a_filter_that_no_op_could_match_is_refused(families, predicates, key):
    assert [each.key for each in refused(data_families=families, capture_filter=predicates)] == [key]


def test_one_producer_that_could_match_the_filter_is_enough():
    families = ["host_execution_events", "dispatch_events"]
    made = plan(data_families=families, backends=["cpu", "cuda"], capture_filter={"command_index": 2})
    assert "cuda.kernels" in served(made)


def test_all_problems_come_at_once_with_their_lines(tmp_path):
    path = tmp_path / "hot.yaml"
    path.write_text(
        "data_families:\n  - counter_samples\n  - dispatch_events\n"
        "backends:\n  - cpu\n  - nosuch\n"
        "counter_sets:\n  - name: hw\n    counters:\n      - cpu_time\n      - cycles\n"
        "capture_filter:\n  command_index: 1\n"
    )
    with pytest.raises(UnsupportedSelectionError) as caught:
        make_plan(load(path, env=False))
    assert {each.key: each.origin.rpartition("hot.yaml:")[2] for each in caught.value.problems} == {
        "data_families": "3",
        "backends[1]": "6",
        "counter_sets[0].counters[1]": "11",
        "capture_filter.command_index": "13",
    }


def test_a_producer_that_raises_is_a_named_refusal(machine):
    machine["memory"] = Backend("memory", "", [producer("heap", F.MEMORY_EVENTS, lambda _: 1 / 0)])
    (problem,) = refused(data_families=["memory_events"])
    assert problem.reason.startswith("memory: its producer heap failed: ZeroDivisionError")


@pytest.mark.parametrize(
    ("plugins", "key"),
    [
        ({"power": {"watts": "many"}}, "plugins.power.watts"),
        ({"powr": {}}, "plugins.powr"),
        ({"cpu": {"fast": True}}, "plugins.cpu"),
    ],
)
def test_plugin_settings_are_checked_by_their_own_schema(machine, plugins, key):
    schema = {"type": "object", "properties": {"watts": {"type": "integer"}}}
    machine["power"] = Backend("power", "", [producer("meter", F.DEVICE_METRICS)], settings_schema=schema)
    profile = {"data_families": ["device_metrics"], "backends": ["power"]}
    assert plan(**profile, plugins={"power": {"watts": 3}}).steps
    with pytest.raises(InvalidProfileError) as caught:
        plan(**profile, plugins=plugins)
    assert [each.key for each in caught.value.problems] == [key]


@pytest.mark.parametrize(
    ("name", "value", "word"), [("platform", "darwin", "Linux"), ("abiflags", "t", "GIL")]
)
def test_an_interpreter_that_cannot_capture_says_why(monkeypatch, name, value, word):
    options = load({"data_families": ["stack_samples"]}, env=False)
    with monkeypatch.context() as patch, pytest.raises(UnsupportedSelectionError, match=word):
        patch.setattr(sys, name, value)
        make_plan(options)


def test_the_survey_asks_the_producers_about_each_counter_and_family():
    found = {each.name: each for each in survey()}
    assert found["cpu"].counters == {
        "cpu_time": None,
        "minor_faults": None,
        "migrations": None,
        "cycles": "no hardware counters",
    }
    assert (found["cuda"].reason, found["cuda"].families["device_metrics"]) == (None, "no NVML")
    assert found["opencl"].reason == "no OpenCL platform"


def test_options_that_were_planned_before_are_refused_once_the_machine_has_changed(machine):
    obstacles, absences = [], []
    sampler = producer("sampler", F.STACK_SAMPLES, lambda _: obstacles)
    machine["cpu"] = Backend("cpu", "", [sampler], absent=lambda: "".join(absences))
    options = load({"data_families": ["stack_samples"], "backends": ["cpu"]}, env=False)
    first = make_plan(options)

    for causes, cause in ((obstacles, Problem("", "out of order")), (absences, "out of order")):
        causes.append(cause)
        with pytest.raises(UnsupportedSelectionError, match="out of order"):
            make_plan(options)
        causes.clear()
        assert make_plan(options) == first

    assert make_plan(options, ("true",)).steps[0].assignment.command == ("true",)
    machine["cpu"] = Backend("cpu", "", [producer("another", F.STACK_SAMPLES)])
    assert make_plan(options, ("true",)).steps[0].producer.name == "another"
