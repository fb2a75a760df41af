"""`eitbench table`, on synthetic results."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import eitbench
from eitbench.leaderboard.ranking.board import load_board
from eitbench.leaderboard.ranking.statistics import PairedDifference
from eitbench.leaderboard.tables.formatting import format_difference
from tests.support.boards import MARKUP_TEXT, make_method, make_result
from tests.support.commands import invoke_cli, run_serial
from tests.support.files import write_method, write_text
from tests.support.tasks import TINY_TASK_TOML

LOCAL, PUBLISHED = Path(".eitbench/results"), Path("published")
TASK = "polygons-full"
EVEN, SUBMATRIX = "disks-even-1pct", "disks-submatrix-1pct"


@pytest.fixture(autouse=True)
def _replace_published_results(monkeypatch):
    """Read `PUBLISHED` instead of the repository's results, which are slow to load."""
    monkeypatch.setattr(load_board, "__defaults__", (PUBLISHED,))


@pytest.fixture
def results():
    """Save results on `TASK`, and return those of the entries "old" and "rival"."""
    methods = make_method("my_net", caveats=(f"σ ≥ 1, {MARKUP_TEXT}",))
    for seed, error in enumerate([0.20, 0.21, 0.22]):
        make_result(LOCAL, "my_net", error, TASK, seed=seed, preset="quick", methods=methods)
    make_result(LOCAL, "partial", 0.16, TASK, limit=20)
    return make_result(LOCAL, "old", 0.3, TASK), make_result(LOCAL, "rival", 0.301, TASK)


def read_records(*arguments):
    return list(csv.DictReader(invoke_cli("table", *arguments, "--format", "csv").splitlines()))


def assert_paired_test(record, result, baseline):
    """Check the difference, interval and p of a CSV `record` against SciPy."""
    expected = stats.ttest_rel(result.samples["re"], baseline.samples["re"])
    difference = np.mean(result.samples["re"]) - np.mean(baseline.samples["re"])
    actual = [
        float(record[name]) for name in ("difference", "difference_low", "difference_high", "p")
    ]
    assert actual == pytest.approx([difference, *expected.confidence_interval(), expected.pvalue])


def test_table_against_entry_gives_seed_std_and_paired_difference(results):
    options = "--task", TASK, "--method", "my_net", "rival", "--against", "old"
    mine, old, rival = read_records(*options)
    assert [mine["entry"], mine["seeds"], old["entry"]] == ["my_net", "3", "old"]
    assert old["p"] == old["difference"] == ""
    assert (float(mine["re"]), float(mine["spread"])) == pytest.approx((0.21, 0.01))
    assert float(mine["low"]) < 0.2 and float(mine["high"]) > 0.22
    assert_paired_test(rival, results[1], results[0])
    low, high, p = (float(rival[name]) for name in ("difference_low", "difference_high", "p"))
    assert f"Δ = +0.001 [{low:.3f}, {high:.3f}], p = {p:.3f}" in invoke_cli("table", *options)


@pytest.mark.parametrize("baseline_directory", [LOCAL, PUBLISHED])
def test_table_against_task_pairs_each_entry_with_itself(baseline_directory):
    pairs = {
        entry: (
            make_result(LOCAL, entry, error, EVEN, jitter=0.02),
            make_result(baseline_directory, entry, error + 0.001, SUBMATRIX),
        )
        for entry, error in [("a", 0.3), ("b", 0.4)]
    }
    records = read_records("--task", EVEN, SUBMATRIX, "--against", SUBMATRIX)
    assert [(record["entry"], record["task"]) for record in records] == [
        ("a", EVEN), ("a", SUBMATRIX), ("b", EVEN), ("b", SUBMATRIX),
    ]  # fmt: skip
    assert_paired_test(records[0], *pairs["a"])
    assert_paired_test(records[2], *pairs["b"])
    assert records[1]["p"] == records[3]["p"] == ""

    records = read_records("--task", EVEN, "--against", f"b@{SUBMATRIX}")
    assert_paired_test(records[0], pairs["a"][0], pairs["b"][1])
    assert_paired_test(records[1], pairs["a"][1], pairs["b"][1])
    assert_paired_test(records[2], *pairs["b"])


def test_table_against_task_pairs_simulated_validation_samples_of_measured_tasks():
    tasks = "ktc2023-level1", "ktc2023-level2"
    for task, error in zip(tasks, (0.3, 0.4), strict=True):
        make_result(LOCAL, "net", error, task, split="validation")
    _, record = read_records("--task", *tasks, "--against", tasks[0], "--split", "validation")
    assert float(record["difference"]) == pytest.approx(-0.1, abs=0.01)


@pytest.mark.parametrize("records_code", [True, False])
def test_table_against_task_does_not_pair_other_code_under_the_same_name(records_code):
    for directory, task, source_hash in (LOCAL, EVEN, "mine"), (PUBLISHED, SUBMATRIX, "theirs"):
        methods = make_method("net", hash=source_hash) if records_code else ()
        make_result(directory, "net", 0.3, task, methods=methods)
    with pytest.raises(eitbench.UsageError, match="no scores can be paired"):
        invoke_cli("table", "--task", EVEN, SUBMATRIX, "--against", SUBMATRIX)


@pytest.mark.parametrize(
    ("dataset_fields", "difference"),
    [
        ('base = "disks"\nseed = 987', "seed"),
        ('base = "disks"\ntest = 100', "number"),
        ('base = "polygons"', "distribution"),
    ],
)
def test_table_against_task_rejects_other_phantoms(dataset_fields, difference):
    write_text("other.toml", f'name = "other"\n[dataset]\n{dataset_fields}')
    for task in "other.toml", SUBMATRIX:
        make_result(LOCAL, "net", 0.3, task)
    with pytest.raises(eitbench.UsageError, match=f"cannot pair other with .* in {difference}"):
        invoke_cli("table", "--task", "other.toml", SUBMATRIX, "--against", SUBMATRIX)


def test_format_difference_adds_decimals_to_resolve_a_narrow_interval():
    difference = PairedDifference(0.00042, (0.00037, 0.00047), 1e-9)
    assert format_difference(difference) == ("+0.00042", "[0.00037, 0.00047]")


def test_table_does_not_print_a_small_seed_std_as_zero():
    for seed, error in enumerate([0.4, 0.4002, 0.4004]):
        make_result(LOCAL, "steady", error, TASK, seed=seed, preset="quick")
    assert "0.400 ± 0.0002" in invoke_cli("table", "--task", TASK, "--method", "steady")


def test_markdown_bolds_the_best_complete_score_and_escapes_caveats(results):
    markdown = invoke_cli("table", "--task", TASK, "--metric", "re")
    html = MarkdownIt().enable("table").render(markdown)
    assert re.findall("<strong>(.*?)</strong>", html) == [TASK, "0.210"]
    assert "<sup>1</sup>" in html and "&lt;script&gt;" in html and "<script>" not in html
    assert "partial: first 20" in html


def test_table_shows_validation_results_only_for_that_split(results):
    for ridge, error in (1, 0.5), (2, 0.4):
        methods = make_method("old", settings={"ridge": ridge}, overridden=("ridge",))
        make_result(LOCAL, "old", error, TASK, split="validation", custom=True, methods=methods)
    assert "ridge" not in invoke_cli("table", "--task", TASK)
    table = invoke_cli("table", "--task", TASK, "--split", "validation")
    assert "| old (old.ridge=2, validation) | **0.400**" in table and "rival" not in table


def test_sweep_rows_keep_their_labels_after_the_default_changes():
    def write_constant(default):
        head = (
            f"class Settings(eitbench.Settings):\n    level: int = {default}\n    unused: int = 7"
        )
        body = (
            "settings = Settings()\n"
            "def reconstruct(self, observed):\n"
            "    return torch.full((len(observed), 128, 128), float(self.settings.level))"
        )
        return write_method("constant", body, head=head)

    def assert_labels():
        options = "--task", "tiny.toml", "--split", "validation"
        for record in read_records(*options):
            assert float(record["re"]) == pytest.approx(expected[record["settings"]])
        outputs = [invoke_cli("table", *options), invoke_cli("results")]
        outputs.append(
            invoke_cli("table", *options, "--format", "latex").replace("\\allowbreak{}", "")
        )
        assert all(label in output for label in expected for output in outputs)
        assert not any("unused" in output or "default" in output for output in outputs)

    sweep = [{"constant.level": level} for level in (1, 2, 3)]
    sweep_results = run_serial(write_constant(1), split="validation", settings=sweep)
    expected = {
        f"constant.level={r.settings['constant.level']}": r.metrics["re"] for r in sweep_results
    }
    assert len(set(expected.values())) == 3
    assert_labels()
    run_serial(write_constant(2))
    assert_labels()
    site = eitbench.build_site("site", published=PUBLISHED).parent
    task_page = (site / "tasks/tiny.html").read_text(encoding="utf-8")
    assert all(label in task_page for label in expected)


def test_table_resolves_task_files_and_method_files_of_a_suite_file():
    write_method("flat", "")
    write_text("mine.toml", 'title = "Mine"\ntasks = ["tiny.toml"]\nentries = ["flat.py", "mean"]')
    (result,) = run_serial("flat.py")
    flat, mean = read_records("--suite", "mine.toml")
    assert (flat["entry"], float(flat["re"])) == ("flat", pytest.approx(result.metrics["re"]))
    assert (mean["entry"], mean["missing"]) == ("mean", "not run")


def test_table_ranks_by_the_suites_crps_and_bolds_the_spread_ratio_nearest_one(results):
    layers = dict.fromkeys(["truth", "image", "spread"], np.ones((128, 128)))
    for entry, error in ("narrow", 0.17), ("calibrated", 0.25), ("wide", 0.32):
        make_result(LOCAL, entry, error, TASK, layers=layers)
    write_text(
        "mine.toml", f'title = "Mine"\ntasks = ["{TASK}"]\nmetrics = ["crps", "spread_ratio"]'
    )
    ranks = [(record["rank"], record["entry"]) for record in read_records("--suite", "mine.toml")]
    assert ranks[:4] == [("1", "narrow"), ("2", "calibrated"), ("3", "wide"), ("4", "my_net")]
    table = invoke_cli("table", "--task", TASK)
    assert "| CRPS ↓ | Spread ratio →1 |" in table and "| 0.125 | **1.000** |" in table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "pass either --task or --suite"),
        ("--task polygons-ful", "unknown task"),
        ("--task polygons-full --method my-net", "nearest first: my_net"),
        ("--task polygons-full --against nobody", "unknown entry"),
        ("--task polygons-full --against polygons-full", "pass the other tasks"),
        ("--suite core --against polygons-full", "pass the other tasks"),
        ("--task polygons-full --against polygons-full-noise5", "no scores can be paired"),
        ("--task polygons-full --method my_net --preset paper", "my_net has no test results"),
        ("--task polygons-full --metric ktc_score", "unknown metric"),
        ("--task disks-full", "there are no test results on disks-full"),
        ("--task tiny.toml", "there are no test results on tiny.toml"),
    ],
)
def test_table_rejects_invalid_options(results, arguments, message):
    with pytest.raises(eitbench.UsageError, match=message):
        invoke_cli("table", *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ("--task own.toml", "own.toml"),
        ("--task own.toml", "masks.npy"),
        ("--task tiny.toml --against flat.py@own.toml", "masks.npy"),
        ("--task own.toml --method flat.py:wide", "flat.py"),
        ("--suite mine.toml", "mine.toml"),
        ("--suite mine.toml", "masks.npy"),
        ("--suite mine.toml", "flat.py"),
        (f"--task {TASK}", f"{LOCAL}/{TASK}/old.json"),
    ],
)
def test_table_does_not_replace_an_input(results, arguments, output):
    np.save("masks.npy", np.ones((1, 32, 32), bool))
    write_text("own.toml", re.sub("mask = .*", 'mask = { file = "masks.npy" }', TINY_TASK_TOML))
    write_text("mine.toml", 'title = "Mine"\ntasks = ["own.toml"]\nentries = ["flat.py"]')
    write_method("flat", "")
    content = Path(output).read_bytes()
    with pytest.raises(eitbench.UsageError, match="would replace the input"):
        invoke_cli("table", *arguments.split(), "--out", output)
    assert Path(output).read_bytes() == content


def test_table_replaces_its_earlier_output(results):
    write_text("table.md", "earlier")
    invoke_cli("table", "--task", TASK, "--out", "table.md")
    assert Path("table.md").read_text(encoding="utf-8") == invoke_cli("table", "--task", TASK)


def test_latex_is_one_float_with_caption_label_and_plain_cells(results):
    options = "--method", "my_net", "--against", "old", "--metric", "re", "--format", "latex"
    latex = invoke_cli("table", "--task", TASK, *options)
    assert latex.count(r"\begin{table}") == 1
    assert r"\caption{Reconstruction scores on the test split of polygons-full. The best" in latex
    assert r"\label{tab:polygons-full}" in latex and r"\begin{tabular}{@{}lrrrr@{}}" in latex
    assert r"Entry & RE $\downarrow$ & $\Delta$ & p & Cost \\" in latex
    # The seeds give the difference a standard error of 0.01 / √3, with 2 degrees of freedom.
    assert r"my\_net$^{1}$ & \textbf{0.210} $\pm$ 0.010 & $-$0.090 & 0.004 & 4.8 s \\" in latex
    assert re.search(
        r"\(quick, 3 seeds\) & \[0\.19\d, 0\.22\d\] & \[\$-\$0\.11\d, \$-\$0\.06\d\]", latex
    )
    assert r"\input" not in latex


def test_latex_labels_are_distinct(results):
    table = f'[[tables]]\ntitle = "Same & same"\ntasks = ["{TASK}"]\nentries = ["old"]\n'
    write_text("mine.toml", 'title = "Mine"\n' + 2 * table)
    latex = invoke_cli("table", "--suite", "mine.toml", "--format", "latex")
    assert re.findall(r"\\label\{(.*)\}", latex) == ["tab:mine", "tab:same-same", "tab:same-same-2"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_latex_compiles_without_packages_and_fits_an_article(results):
    tasks = [f"polygons-{mask}-15pct-noise5" for mask in ("random", "hierarchical", "submatrix")]
    for index, error in enumerate([*np.linspace(0.2, 0.9, 28), 123.4, 1e9]):
        for task in [TASK, *tasks]:
            make_result(
                LOCAL, f"completer-{index}:variant+{'long' * 10}", error, task, preset="quick"
            )
    tables = [
        invoke_cli("table", "--task", *selected, "--against", "old", "--format", "latex")
        for selected in ([TASK], [TASK, *tasks])
    ]
    body = "\n".join(tables)
    write_text("paper.tex", rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], capture_output=True, input=b""
    )
    log = process.stdout.decode(errors="replace")
    assert process.returncode == 0 and not re.search("Overfull|too large", log), log
    assert r"\textbf{0.200}" in tables[0] and tables[0].count("(continued)") > 1
