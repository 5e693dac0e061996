"""Matrix products that BLAS computes on the calling thread."""

import numpy as np

_MAX_OPERATION_COUNT = 2**18  # multiplications; OpenBLAS starts threads for more


def multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return float32 `left @ right`, for shapes (N, K) and (K, M), in blocks of rows.

    BLAS's threads would spin after each product, and make its rounding depend on their number.
    """
    left, right = (np.ascontiguousarray(matrix, np.float32) for matrix in (left, right))
    product = np.empty((len(left), right.shape[1]), np.float32)
    row_count = max(1, _MAX_OPERATION_COUNT // max(1, right.size))
    for start in range(0, len(left), row_count):
        rows = slice(start, start + row_count)
        np.matmul(left[rows], right, out=product[rows])
    return product
