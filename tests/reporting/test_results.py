import csv
import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
from support.reports import (
    SPECIAL_NAMES,
    make_named_game,
    make_named_road,
    make_named_sweep,
    read_page,
)

import omo_agents as omo
from omo_agents.reporting.results import rebuild_report, write_results
from omo_agents.reporting.sheets import read_sheet, write_csv_table


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture(scope="module")
def result_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    omo.play(make_named_game(), rounds=40, out=root / "run")
    omo.play(omo.RoadGame(make_named_road()), rounds=40, out=root / "roads")
    solved = omo.report(omo.solve(make_named_road()))
    for name, contents in {
        "solve": (solved.summary, solved.tables),
        "sweep": make_named_sweep(),
    }.items():
        (root / name).mkdir()
        write_results(root / name, *contents)
    return root


@pytest.fixture
def directory(result_directories, tmp_path):
    return shutil.copytree(result_directories / "run", tmp_path / "run")


def test_csv_text_round_trips(tmp_path):
    rng = random.Random(0)
    pieces = [*"'\"=+-@,\t\r\n 07.e＝é", "NA", "nan", "True"]
    texts = SPECIAL_NAMES + ["".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(5000)]
    for expected in [texts, *([text] for text in texts[:60])]:
        write_csv_table(tmp_path / "t.csv", pd.DataFrame({"=a, b": expected, "n": 1}))
        assert read_sheet(tmp_path / "t.csv")["=a, b"].tolist() == expected


def test_csv_escapes_formulas(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1"]
    write_csv_table(tmp_path / "t.csv", pd.DataFrame({"=x": [*formulas, "-5", "a=b"], "n": -1.5}))
    texts, numbers = zip(*read_rows(tmp_path / "t.csv"), strict=True)
    assert texts == ("'=x", *(f"'{formula}" for formula in formulas), "-5", "a=b")
    assert set(numbers[1:]) == {"-1.5"}


def test_csv_numbers_round_trip_exactly(tmp_path):
    rng = np.random.default_rng(0)
    edges = [np.nan, np.inf, -np.inf, 5e-324, 1.7976931348623157e308, 0.1]
    values = np.r_[edges, rng.normal(size=9000) * 10.0 ** rng.integers(-300, 300, 9000)]
    table = pd.DataFrame({"id": 2**62 + np.arange(len(values)), "value": values})
    write_csv_table(tmp_path / "t.csv", table)
    pd.testing.assert_frame_equal(read_sheet(tmp_path / "t.csv"), table, check_exact=True)


def test_solve_command_writes_links_in_order_at_full_precision(run_cli, tmp_path):
    result = run_cli("solve", "grid-city", "--out", tmp_path, "--json")
    assert result.status == 0, result.err
    network = omo.load("grid-city").network
    heading, *rows = read_rows(tmp_path / "links.csv")
    assert heading[:4] == ["from", "to", "flow", "cost"]
    assert [row[0] for row in rows] == list(map(str, network.nodes[network.tail]))
    flow, cost = np.array([row[2:4] for row in rows], dtype=float).T
    assert np.array_equal(cost, network.costs(flow))
    assert (
        json.loads(result.out).items()
        <= json.loads((tmp_path / "summary.json").read_text()).items()
    )
    assert "Congestion" in read_page(tmp_path).texts["b"]


@pytest.mark.parametrize("kind", ["run", "roads", "solve", "sweep"])
def test_rebuild_report_reproduces_page(result_directories, tmp_path, kind):
    directory = shutil.copytree(result_directories / kind, tmp_path / kind)
    before = {file: file.read_bytes() for file in directory.iterdir()}
    (directory / "report.html").unlink()
    assert rebuild_report(directory) == directory / "report.html"
    assert {file: file.read_bytes() for file in directory.iterdir()} == before
    assert set(SPECIAL_NAMES) <= set(read_page(directory).texts["td"])
    assert all((directory / link["href"]).is_file() for link in read_page(directory).find_all("a"))


def replace_entries(**entries):
    return lambda text: json.dumps(json.loads(text) | entries)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("summary.json", None, "omo resume"),
        ("summary.json", lambda text: text[:50], "summary.json is damaged"),
        ("summary.json", lambda _: "[1]", "not the summary of"),
        ("summary.json", lambda _: '{"accuracy": 0.9}', "not the summary of"),
        ("summary.json", replace_entries(tables=["../secret"]), "in the same directory"),
        ("summary.json", replace_entries(verdict="maybe"), "'maybe' is missing or unknown"),
        ("regret.csv", None, "cannot read .*regret.csv"),
        ("regret.csv", lambda _: "", "regret.csv is damaged"),
        ("regret.csv", lambda text: text[:-5], "regret.csv is damaged"),
        ("regret.csv", lambda text: text + "1," * 50 + "\n", "regret.csv is damaged"),
        ("regret.csv", lambda text: text + "1,2\n", "regret.csv is damaged"),
        ("regret.csv", lambda text: text.replace("\n2,", "\ntwo,"), "regret.csv is damaged"),
        ("regret.csv", lambda text: text.replace("bound", "b"), "'bound' is missing"),
    ],
)
def test_rebuild_report_damaged_file_raises_and_keeps_page(directory, name, damage, cause):
    page, file = (directory / "report.html").read_bytes(), directory / name
    if damage:
        file.write_text(damage(file.read_text()))
    else:
        file.unlink()
    with pytest.raises(omo.InputError, match=cause) as caught:
        rebuild_report(directory)
    assert "\n" not in str(caught.value)
    assert (directory / "report.html").read_bytes() == page


@pytest.mark.parametrize("kind", ["roads", "solve", "sweep"])
def test_rebuild_report_invalid_summary_entry_raises_input_error(
    result_directories, tmp_path, kind
):
    directory = shutil.copytree(result_directories / kind, tmp_path / kind)
    summary, messages = json.loads((directory / "summary.json").read_text()), []
    for key in summary:
        for value in (None, "a\nb", [1]):
            (directory / "summary.json").write_text(json.dumps(summary | {key: value}))
            try:
                rebuild_report(directory)
            except omo.InputError as error:
                messages.append(str(error))
    assert messages
    assert all("summary.json" in message and "\n" not in message for message in messages)


def test_report_command_rejects_directory_without_results(run_cli, directory, tmp_path):
    assert run_cli("report", directory).out.strip() == str(directory / "report.html")
    result = run_cli("report", tmp_path)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert "holds no results" in result.err
    with pytest.raises(omo.InputError, match="is not a directory"):
        rebuild_report(tmp_path / "absent")


def test_write_results_rejects_path_in_table_name(tmp_path):
    with pytest.raises(omo.InputError, match="a table's name"):
        write_results(tmp_path, {}, {"../outside": pd.DataFrame({"a": [1]})})
    assert not list(tmp_path.iterdir())
