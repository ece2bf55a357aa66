"""Numba kernels. In other packages, "kernel" means the Gaussian kernel.

The kernels use explicit loops, because an array expression can take a second to compile. Allocations,
slices, `min`, `max` and nested kernels are slow to compile too, so the image kernels take work arrays as
arguments and use `np.minimum`. Read the maintainer's note in `simd.py` before changing a kernel.
"""
