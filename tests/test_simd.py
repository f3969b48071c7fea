import numba
import numpy as np
import pytest

from pdfproj_dist import simd


def applied(function, values):
    @numba.njit
    def apply(packed):
        for row in range(len(packed)):
            simd.store(packed, row, function(simd.load(packed, row)))

    packed = simd.packs((len(values) // simd.packs((1,), values.dtype).size,), values.dtype)
    packed.flat = values
    apply(packed)
    return packed.ravel()


def test_exp():
    values = np.linspace(-30, 5, 3200, dtype=np.float32)
    np.testing.assert_allclose(applied(simd.exp, values), np.exp(values), rtol=3e-6)


def test_log():
    values = np.geomspace(1e-280, 1e280, 3200)
    np.testing.assert_allclose(applied(simd.log, values), np.log(values), atol=1e-11, rtol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transpose_and_total(dtype):
    lanes = simd.packs((1,), dtype).size
    square = simd.packs((lanes,), dtype)
    square.flat = expected = np.arange(lanes * lanes).reshape(lanes, lanes)

    @numba.njit
    def first_column_total(packed):
        simd.transpose(packed)
        return simd.total(simd.load(packed, 0))

    assert first_column_total(square) == expected[:, 0].sum()
    np.testing.assert_array_equal(square, expected.T)
    assert square.ctypes.data % 64 == 0
