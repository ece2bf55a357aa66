"""Rows of a table as text, with their column names, categories and dates."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jlspcadl._core.block_map import gather_rows
from jlspcadl._core.blocks import Rows
from jlspcadl._core.dataset import ColumnSchema, InputSchema

MAX_COLUMNS = 10
_REFERENCE_ROW_COUNT = 200
_SECONDS_PER_DAY = 86_400


def format_value(value: float, column: ColumnSchema) -> str | None:
    """Decode a stored value to text, or return None if it is missing."""
    if np.isnan(value):
        return None
    if column.role == "category":
        return column.categories[int(value)] if value >= 0 else "(new category)"
    if column.role == "date":
        timestamp = np.datetime64(round(value * _SECONDS_PER_DAY), "s")
        return str(timestamp).replace("T", " ").removesuffix(" 00:00:00")
    digits = 12 if value.is_integer() else 7
    return f"{value:.{digits}g} {column.unit}".rstrip()


class TableRows:
    def __init__(self, samples: Rows, schema: InputSchema) -> None:
        self._samples = samples
        self._schema = schema

    def _read_rows(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        indices, inverse = np.unique(rows, return_inverse=True)
        return gather_rows(self._samples, indices)[inverse].astype(float)

    @cached_property
    def _scales(self) -> np.ndarray:
        rows = np.unique(np.linspace(0, self._samples.shape[0] - 1, _REFERENCE_ROW_COUNT).astype(np.intp))
        return np.ma.masked_invalid(self._read_rows(rows)).std(axis=0).filled(0)

    def _select_columns(self, values: np.ndarray) -> list[int]:
        """Return the columns with the largest range in standard deviations, in the table's order."""
        ranges = np.ma.masked_invalid(values).ptp(axis=0).filled(0)
        # The floor bounds the ratio in a column that is almost constant in the reference rows.
        ratios = np.divide(ranges, np.maximum(self._scales, ranges / 10), where=ranges > 0, out=0 * ranges)
        return sorted(np.argsort(-ratios, kind="stable")[:MAX_COLUMNS].tolist())

    def format_rows(self, rows: Sequence[int]) -> list[tuple[str, list[str | None]]]:
        """Return the name and the values in `rows` of up to `MAX_COLUMNS` columns."""
        values = self._read_rows(rows)
        names = self._schema.feature_names
        columns = self._schema.columns or [ColumnSchema()] * values.shape[1]
        return [
            (
                names[index] if names else f"feature {index + 1}",
                [format_value(value, columns[index]) for value in values[:, index].tolist()],
            )
            for index in self._select_columns(values)
        ]
