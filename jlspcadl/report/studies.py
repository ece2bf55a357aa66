"""The plots and HTML pages of `compare` and `tune` runs."""

import re
import textwrap

import numpy as np
from matplotlib.axis import Axis

from jlspcadl._core.estimator_spec import is_spec
from jlspcadl.evaluation.comparison import Comparison
from jlspcadl.evaluation.methods import get_method
from jlspcadl.evaluation.search import DIMENSION_SETTINGS, Search
from jlspcadl.evaluation.summary import COMPARISON_METRICS, VariantResult
from jlspcadl.report.figure import BLUE, GREY, ORANGE, Plot, create_plot
from jlspcadl.report.rendering import render_run_template

__all__ = ["plot_curve", "plot_differences"]


def plot_differences(comparison: Comparison, metric: str = "accuracy") -> Plot:
    """Plot each method's mean difference from the baseline, with its confidence interval.

    An interval that excludes zero is orange. The intervals are not corrected for multiple comparisons.

    Parameters
    ----------
    comparison : Comparison
        `Comparison(run)` for a `compare` run. Its first method is the baseline.
    metric : {"accuracy", "macro_f1"}, default="accuracy"
        The metric to compare.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    baseline = "the baseline" if is_spec(comparison.baseline.name) else comparison.baseline.name
    title = f"{COMPARISON_METRICS[metric]} minus that of {baseline}, points"
    has_specs = any(is_spec(result.name) for result in comparison.results[1:])
    plot, axes = create_plot(title, "", left=0.34 if has_specs else 0.16)
    axes.axvline(0, color=GREY, lw=1)
    for result in comparison.results:
        if interval := comparison.compute_difference(result, metric):
            colour = BLUE if interval.low <= 0 <= interval.high else ORANGE
            axes.plot([100 * interval.low, 100 * interval.high], [result.name] * 2, color=colour)
            axes.plot(100 * interval.mean, result.name, "o", color=colour, ms=5)
    axes.invert_yaxis()
    if has_specs:
        axes.margins(y=0.15)
        _wrap_spec_labels(axes.yaxis, width=26)
    return plot


def plot_curve(search: Search, axis: str) -> Plot:
    """Plot a validation curve: accuracy against one setting, with the others at their best values.

    Error bars show the standard deviation over the folds. Grey points are the rest of the grid.

    Parameters
    ----------
    search : Search
        `Search(run)` for a `tune` run.
    axis : str
        The name of a searched setting. `"epsilon"` is plotted as the projection dimension p that it yields.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    is_dimension = axis in DIMENSION_SETTINGS
    plot, axes = create_plot(_format_axis_title(axis), "cross-validated accuracy, %", left=0.18)
    x_values: dict[str, float | str] = {
        result.name: search.get_n_components(result) if is_dimension else search.get_settings(result)[axis]
        for result in search.ranked
    }
    curve = search.get_validation_curve(axis)
    if is_numeric := not any(isinstance(value, str | bool) for value in x_values.values()):
        curve.sort(key=lambda result: x_values[result.name])
        axes.locator_params("x", integer=all(isinstance(value, int) for value in x_values.values()))
    else:
        x_values = {name: str(value) for name, value in x_values.items()}
        axes.margins(x=0.3)

    def get_points(results: list[VariantResult]) -> tuple[list[float | str], list[float]]:
        accuracies = [100 * result.compute_mean() for result in results]
        return [x_values[result.name] for result in results], accuracies

    stds = [100 * np.std(result.get_scores("accuracy"), ddof=1) for result in curve]
    axes.errorbar(*get_points(curve), stds, fmt="o-" if is_numeric else "o", color=BLUE, ms=4, elinewidth=0.8)
    axes.plot(*get_points(search.ranked), ".", color=GREY, zorder=1)
    axes.plot(*get_points([search.best]), "o", color=ORANGE, zorder=3)
    if any(map(is_spec, x_values.values())):
        axes.set_xlabel("")  # The wrapped tick labels need its space.
        _wrap_spec_labels(axes.xaxis, width=18)
    return plot


def _wrap_spec_labels(axis: Axis, width: int) -> None:
    """Remove the modules from the estimator specs in the tick labels, and wrap them to `width` characters."""
    labels = [re.sub(r"[\w.]+:(?=\w)", "", label.get_text()) for label in axis.get_ticklabels()]
    labels = [textwrap.fill(label.replace("(", " ("), width, max_lines=3) for label in labels]
    axis.set_ticks(axis.get_ticklocs(), labels, fontsize=6.5)


def _format_axis_title(axis: str) -> str:
    return "dimension p" if axis in DIMENSION_SETTINGS else axis.replace("_", " ")


def render_comparison_page(comparison: Comparison) -> str:
    """Return the HTML page of a `compare` run."""
    has_differences = any(comparison.compute_difference(result, "accuracy") for result in comparison.results)
    metrics = COMPARISON_METRICS.items() if has_differences else ()
    plots = {title: plot_differences(comparison, metric).to_data_uri() for metric, title in metrics}
    manifest = comparison.run.manifest
    return render_run_template("compare.html", manifest, study=comparison, get_method=get_method, plots=plots)


def render_search_page(search: Search) -> str:
    """Return the HTML page of a `tune` run."""
    axes = search.searched_settings
    plots = [(axis, _format_axis_title(axis), plot_curve(search, axis).to_data_uri()) for axis in axes]
    return render_run_template("tune.html", search.run.manifest, study=search, plots=plots)
