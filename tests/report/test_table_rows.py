import numpy as np
import pandas as pd

from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl.evaluation.predictions import Predictions
from jlspcadl.reading import read_sources
from jlspcadl.report.error_analysis import ReportSamples, build_error_analysis, shorten_names
from jlspcadl.report.rendering import render_template
from jlspcadl.report.table_rows import MAX_COLUMNS, TableRows


def test_error_analysis_table_shows_escaped_names_values_and_missing_cells(tmp_path):
    columns = {
        "<b>price</b>": [12345.67, None, 1234567890, -0.5],
        "region": ["<i>north</i>", "south", None, "south"],
        "date": ["2024-02-29 00:00:00", "1969-12-31 23:59:30", None, "2024-03-01 12:30:15"],
    }
    table = pd.concat([pd.DataFrame(columns | {"label": list("abab")})] * 5)
    table.to_csv(tmp_path / "table.csv", index=False)
    dataset = read_sources([str(tmp_path / "table.csv")])
    samples = ReportSamples(
        np.array(["a", "b"]), dataset.ids, dataset.samples, dataset.layout, InputType.TABLE, slice(None)
    )
    assert samples.table_rows.format_rows([2, 0, 1, 0]) == [
        ("<b>price</b>", ["1234567890", "12345.67", None, "12345.67"]),
        ("region", [None, "<i>north</i>", "south", "<i>north</i>"]),
        ("date", [None, "2024-02-29", "1969-12-31 23:59:30", "2024-02-29"]),
    ]
    rows = np.arange(4)
    predictions = Predictions(2, rows, rows * 0, rows % 2, np.array([0, 1, 1, 1]), np.full(4, 0.9))
    context = build_error_analysis(predictions, samples, {0: {0: 0}})
    context |= {"example_name": "medoid", "example_description": "", "extra_sections": []}
    page = render_template("error_analysis.html", sample_shape=[3], **context)
    assert page.count("&lt;b&gt;price") == page.count("&lt;i&gt;north") == page.count("1234567890") == 2
    assert page.count(">missing<") == 4


def test_format_rows_wide_table_selects_columns_that_differ_most():
    values = np.random.default_rng(0).normal(size=(100, 50)) * np.logspace(6, 0, 50)
    values[:, 0] = np.nan
    values[1] = values[0] * 1.01
    values[1, -MAX_COLUMNS:] += 2 * values[:, -MAX_COLUMNS:].std(axis=0)
    names = [name for name, _ in TableRows(values, InputSchema((50,))).format_rows([0, 1])]
    assert names == [f"feature {number}" for number in range(51 - MAX_COLUMNS, 51)]


def test_shorten_names_common_prefix_stays_distinct():
    names = ["billing address", "billing amount", "delivery time", "returns"]
    assert shorten_names(names, 8) == ["billing address", "billing amount", "deliver…", "returns"]
