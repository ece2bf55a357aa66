"""8-bit quantization of float16 rows, with one power-of-two step per row so that it is idempotent."""

import numpy as np

# The rounding errors of fewer columns would not average out in a distance.
MIN_QUANTIZED_COLUMNS = 128
_MIN_EXPONENT = -24


def _encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return integers of magnitude at most 127 as float32, and the exponent of each row's step."""
    rows = rows.astype(np.float32, copy=False)
    peaks = np.abs(rows).max(axis=1, keepdims=True, initial=0)
    exponents = np.maximum(np.frexp(peaks / np.float32(127.25))[1], _MIN_EXPONENT)
    return np.rint(rows * np.ldexp(np.float32(1), -exponents)), exponents


def _decode(integers: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    return (integers * np.ldexp(np.float32(1), exponents)).astype(np.float16)


def quantize_rows(rows: np.ndarray) -> np.ndarray:
    """Return float32 `rows` as float16, rounded to 8 bits if they are wide. Other types are unchanged."""
    if rows.dtype != np.float32:
        return rows
    return _decode(*_encode(rows)) if rows.shape[1] >= MIN_QUANTIZED_COLUMNS else rows.astype(np.float16)


def pack_rows(rows: np.ndarray) -> np.ndarray:
    """Return int8 rows with the exponent as their last column if that is lossless, otherwise `rows`."""
    if rows.dtype != np.float16:
        return rows
    encoded = _encode(rows)
    return np.hstack(encoded, dtype=np.int8, casting="unsafe") if (_decode(*encoded) == rows).all() else rows


def unpack_rows(rows: np.ndarray) -> np.ndarray:
    """Invert `pack_rows`."""
    return _decode(rows[:, :-1], rows[:, -1:]) if rows.dtype == np.int8 else rows
