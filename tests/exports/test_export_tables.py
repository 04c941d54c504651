"""Parquet and `profspec query`, through DuckDB."""

import csv
import io
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

import duckdb
import pytest

import profspec
from profiling_spec import records as r
from profspec.cli import main
from profspec.output import tables

MS = 1_000_000
MANUAL = Path(__file__).parents[2] / "docs/exports.md"


@pytest.fixture
def query(capsys):
    def ask(sql, *arguments):
        capsys.readouterr()
        assert main(["query", *map(str, arguments), "--json", "--sql", sql]) == 0
        return [
            tuple(row.values()) for row in json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        ]

    return ask


def parquet(path, sql):
    with duckdb.connect() as database:
        database.read_parquet(str(path)).create_view("t")
        return database.execute(sql).fetchall()


def test_parquet_holds_every_record_with_the_reports_totals(export, varied, report):
    path = varied()
    file, expected = export("parquet", path), report(path)
    counts = Counter(record.kind for record in profspec.open(path).records())
    counts.update(session=1, run=-1)  # Of a run that was written twice, the last record counts.
    assert dict(parquet(file, "select kind, count(*) from t group by kind")) == counts
    own = parquet(
        file, "select function, sum(wall_ns) from t where kind = 'sample' and state != 'idle' group by 1"
    )
    assert {name: ns / MS for name, ns in own} == {
        f["name"]: f["self_ms"] for f in expected["functions"] if f["self_ms"]
    }
    assert parquet(file, "select value, value_real from t where kind = 'metric_sample' limit 1") == [
        (None, 2.5)
    ]


def test_parquet_keeps_hostile_names_as_text(export, varied, hostile):
    file, text = export("parquet", varied(hostile)), hostile.replace("\ud800", r"\ud800")
    ((name, attributes, n),) = parquet(
        file, "select name, attributes, attributes->>'n' from t where kind = 'run' and id = 1"
    )
    assert (name, json.loads(attributes)[text], n) == (text, text, "3")


def test_every_kind_of_record_is_a_table_even_when_empty(query, writer):
    path = writer().finish()
    assert {name for (name,) in query("show tables", path)} == {"session", *r.RECORD_TYPES}
    everything = " + ".join(f"(select count(*) from {kind})" for kind in r.RECORD_TYPES)
    assert query(f"select {everything}", path) == [(0,)]


def test_totals_over_many_bundles_are_the_reports(query, varied, report):
    one, other = varied(), varied(file="other [1].pspec", pid=42)
    rows = query(
        """select name, count(*), sum(wall_ns) / 1e6 from run join session using (stream)
        where finished and not discarded and status = 'ok' group by name""",
        *(one, other, one),
    )
    assert sorted(rows) == sorted(
        (run["name"], 2 * run["count"], 2 * run["wall_ms"]) for run in report(one)["runs"]
    )
    assert query("select distinct bundle, pid from op order by pid", one, other) == [
        (str(one), 41),
        (str(other), 42),
    ]


def test_stacks_functions_and_runs_are_resolved(query, varied, monkeypatch):
    monkeypatch.setattr(tables, "_STACK_NAMES_AT_ONCE", 12)
    monkeypatch.setattr(tables, "_GROUP_ROWS", 2)
    path = varied()
    assert query("select stack, function, file, line, run_name from sample where run = 1", path) == [
        (["app.main", "work"], "work", "/app/app.py", 5, "work")
    ]
    assert query("select count(*) from query_table('sam' || 'ple')", path) == [(8,)]
    assert query("select distinct function, file, run_name from call", path) == [
        ("app.fib", "/app/app.py", None)
    ]
    assert query("select stack, function from memory_site where allocated_bytes = 500", path) == [([], None)]
    assert query("select value from metric_sample", path) == [(2.5,), (None,)]
    assert query("select distinct name from op", path, "--run", "get") == [("fetch",)]


def test_repeated_column_names_are_all_kept(query, varied):
    assert query("select 1 a, 2 a, 1.5::decimal a, date '2020-01-02' d", varied()) == [
        (1, 2, 1.5, "2020-01-02")
    ]


def test_hostile_names_stay_text_in_each_form(query, varied, hostile, capsys):
    path, sql = varied(hostile, file="it's\x1b.pspec"), "select name, wall_ns from op where id = 1"
    text = hostile.replace("\ud800", r"\ud800")
    assert query(sql, path) == [(text, 7 * MS)]
    assert main(["query", str(path), "--csv", "--sql", sql]) == 0
    assert list(csv.reader(io.StringIO(capsys.readouterr().out))) == [["name", "wall_ns"], [text, "7000000"]]
    assert main(["query", str(path), "--sql", sql]) == 0
    _, row = capsys.readouterr().out.splitlines()
    assert row.isprintable() and "[red]" in row and row.endswith(" 7000000")
    assert main(["query", str(path), "--sql", "select name::int from op where id = 1"]) == 2
    assert "\x1b" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("selec 1", "syntax error"),
        ("from opp", 'mean "op"'),
        ("from scope", "does not exist"),
        (" ", "empty"),
    ],
)
def test_wrong_sql_exits_2_and_leaves_no_scratch_file(varied, tmp_path, monkeypatch, capsys, sql, cause):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = varied()
    assert main(["query", str(path), "--sql", sql]) == 2
    assert cause in capsys.readouterr().err and list(tmp_path.iterdir()) == [path]


def test_a_query_warns_of_loss(writer, capsys):
    path = writer().put(r.Loss("queue_events", "buffer full", 17)).finish()
    assert main(["query", str(path), "--sql", "from queue_event"]) == 0
    assert "dropped 17 of queue_events" in capsys.readouterr().err


def test_the_manuals_queries_give_rows(query, varied):
    examples = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    path = varied()
    assert examples and all(query(sql, path) for sql in examples)
