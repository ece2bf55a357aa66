import numpy as np
import pytest

from jlspcadl._core.quantization import pack_rows, quantize_rows, unpack_rows


@pytest.mark.parametrize("seed", range(5))
def test_quantized_rows_are_close_and_pack_losslessly(seed):
    rng = np.random.default_rng(seed)
    rows = (rng.normal(size=(300, 150)) * 10 ** rng.uniform(-8, 3, (300, 1))).astype(np.float32)
    rows[0] = 0
    quantized = quantize_rows(rows)
    max_errors = np.maximum(np.abs(rows).max(axis=1, keepdims=True) / 127, 2.0**-25)
    assert (np.abs(quantized - rows) <= max_errors).all()
    packed = pack_rows(quantized)
    assert packed.nbytes == 300 * 151
    np.testing.assert_array_equal(unpack_rows(packed), quantized, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rows_that_were_not_quantized_are_stored_unchanged(dtype):
    rows = np.random.default_rng(0).normal(size=(20, 150)).astype(dtype)
    np.testing.assert_array_equal(unpack_rows(pack_rows(rows)), rows, strict=True)


def test_narrow_rows_keep_float16_precision():
    rows = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    np.testing.assert_array_equal(quantize_rows(rows), rows.astype(np.float16), strict=True)
