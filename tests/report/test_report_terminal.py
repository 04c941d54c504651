import io
import re
import subprocess
import sys

import pytest

from profiling_spec.records import Run
from profspec._reading import Bundle
from profspec.output.summary import print_summary
from profspec.output.terminal.render import print_report

HOSTILE = "\"';\n</script>[red]x[/red]\x1b[2J../\0\u202e\U0001f600\ud800:smile:"
ESCAPED = "\"';\\n</script>[red]x[/red]\\x1b[2J../\\x00\\u202e\U0001f600\\ud800:smile:"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _a_plain_environment(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("NO_COLOR", raising=False)


def text_of(report, file=None):
    file = file or io.StringIO()
    print_report(report, file)
    return file.getvalue()


def tree_of(report):
    rows = text_of(report).split("Call tree\n")[1].split("\n\n")[0].splitlines()
    return [re.match(r" *\S+", row[rows[0].index("function") :])[0] for row in rows[1:]]


def test_health_comes_first_and_every_section_follows(everything):
    text = text_of(Bundle(everything()).report())
    assert text.startswith(
        "Health: INCOMPLETE; 900 samples, 2 missed (0.2%), 1 torn\n  ! dropped 3 of queue_events"
    )
    titles = ["Profiler overhead", "Hottest functions", "Hottest lines", "Call tree", "Longest waits", "Runs"]
    titles += ["Ops", "Queues", "Regions", "Counters by op", "Counters by run", "Metrics", "Lines of work"]
    places = [text.index(f"\n{title}") for title in titles]
    assert places == sorted(places)


def test_colour_is_for_terminals_that_want_it(everything, monkeypatch):
    report = Bundle(everything()).report()
    assert "\x1b[" in text_of(report, Terminal())
    assert "\x1b" not in text_of(report)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in text_of(report, Terminal())


def test_hostile_names_stay_text(everything):
    path = everything(HOSTILE)
    summary = io.StringIO()
    print_summary(path, summary)
    for text in (text_of(Bundle(path).report()), summary.getvalue()):
        assert ESCAPED in text
        assert text.replace("\n", "").isprintable()


def test_names_survive_an_ascii_stream(everything):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    print_report(Bundle(everything("caf\xe9")).report(), stream)
    assert b"caf\\xe9" in stream.buffer.getvalue()


def test_empty_tables_and_columns_are_hidden(synthetic):
    text = text_of(synthetic(plan={"families": ["queue_events"]}).put(Run(1, "get", 0, 5)).report())
    assert "p95" in text and not re.search("Queues|queued|threads", text)


def test_a_large_program_fits_one_screen(synthetic, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    bundle = synthetic()
    for n in range(60):
        bundle.sample(["main", f"step{n % 7}", f"{'very_long_' * 12}{n}"], n * 10, n * 10 + 10)
    lines = text_of(bundle.report(), Terminal()).splitlines()
    assert len(lines) <= 45 and max(map(len, lines)) <= 80


def test_library_frames_and_recursion_are_folded(synthetic):
    bundle = synthetic().sample(["lib.boot", "main", "lib.map", "lib.inner", "lib.deep", "key"], 0, 60)
    bundle.sample(["lib.boot", "main", "fib", "fib", "fib"], 60, 100)
    assert tree_of(bundle.report()) == ["main", "  lib.map", "    key", "  fib"]


def test_a_cut_stack_is_shown_as_cut(synthetic):
    assert tree_of(synthetic().sample(["<cut>", "down"], 0, 60).report()) == ["<cut>", "  down"]


def test_a_program_that_is_all_library_code_is_not_folded_away(synthetic):
    assert tree_of(synthetic().sample(["lib.main", "lib.work"], 0, 60).report()) == ["lib.main", "  lib.work"]


def test_a_long_chain_of_calls_does_not_hide_the_work(synthetic):
    report = synthetic().sample([*(f"layer{n}" for n in range(40)), "work"], 0, 60).report()
    assert tree_of(report) == ["layer0", "  layer39", "    work"]


def test_the_summary_is_short_and_does_not_import_rich(everything):
    code = "import sys, profspec.output.summary as s; s.print_summary(sys.argv[1], sys.stdout)"
    code += "; print('rich' in sys.modules)"
    lines = subprocess.check_output([sys.executable, "-c", code, everything()], text=True).splitlines()
    assert "everything.pspec" in lines[0] and "INCOMPLETE" in lines[0]
    assert len(lines) < 13 and lines[-1] == "False"


def summary_of(bundle, folder):
    (folder / "app.pspec").write_bytes(bundle.finish())
    print_summary(folder / "app.pspec", summary := io.StringIO())
    return summary.getvalue()


@pytest.mark.parametrize(("rate_hz", "ranked"), [(100, ["often"]), (1000, ["often", "twice"])])
def test_the_summary_ranks_no_function_on_a_few_samples(synthetic, tmp_path, rate_hz, ranked):
    bundle = synthetic(profile={"sampling": {"rate_hz": rate_hz}})
    bundle.sample(["often"], 0, 300).sample(["twice"], 300, 320)
    assert re.findall(r"(\w+) \(.* of running time", summary_of(bundle, tmp_path)) == ranked


def test_the_summary_of_a_service_gives_its_own_wait_and_points_to_explain(synthetic, tmp_path):
    bundle = synthetic().put(Run(1, "get", 0, 5), Run(2, "get", 10, 50))
    bundle.sample(["lib.lifespan"], 0, 900, "awaiting", run=1).sample(["fetch"], 0, 400, "blocked", run=2)
    text = summary_of(bundle, tmp_path)
    assert "fetch (waiting" in text and "lifespan" not in text
    assert text.endswith(f"profspec explain {tmp_path / 'app.pspec'}\n")


def test_a_run_at_the_very_start_has_its_time(synthetic):
    text = text_of(synthetic().put(Run(1, "get", 0, 9_000_000), Run(2, "get", 20_000_000, 5)).report())
    assert re.search(r"began at +run\n +9.00 ms +0 ms +get", text)
