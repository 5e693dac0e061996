"""The inner loops of the kernels: integer matrix products with 16 columns.

Weights are laid out as (depth in bytes / 4, `LANE_COUNT`, 4 bytes of consecutive terms).
"""

from llvmlite import ir

from funduscope.inference.int8.codegen import INT8, INT16, INT32, INT64, FunctionBuilder, Value

LANE_COUNT = 16  # output channels in one vector
CHUNK_SIZE = 8  # bytes of each row that one iteration consumes
SUMS = ir.VectorType(INT32, LANE_COUNT)
SUM_SIZE = 4 * LANE_COUNT  # bytes
WORD_ROW_COUNT = 6  # rows that are multiplied at once: their sums fill 12 of AVX2's 16 registers
MAX_BYTE_WEIGHT = 64  # so that the sum of two products with 255 fits int16

_WORD_PAIRS, _WIDE_PAIRS = (ir.VectorType(lane, 2 * LANE_COUNT) for lane in (INT16, INT32))
_BYTE_QUADS = ir.VectorType(INT8, 4 * LANE_COUNT)


def emit_word_product(
    function: FunctionBuilder, inputs: Value, weights: Value, sums: Value, shape: list[Value]
) -> None:
    """Emit `sums = inputs @ weights` for int16 `inputs` of `shape`: rows, and bytes per row.

    The row count is rounded up to a multiple of `WORD_ROW_COUNT`.
    """
    row_count, row_size = shape
    with function.loop(row_count, WORD_ROW_COUNT) as first_row:
        rows = [inputs + (first_row + index) * row_size for index in range(WORD_ROW_COUNT)]
        variables = [function.make_constant(0), *[function.make_constant(0, SUMS)] * len(rows)]
        # Each pass over `weights` prefetches a quarter of the next matrix.
        quarter_offset = (first_row * row_size * 4).apply("udiv", WORD_ROW_COUNT)
        next_weights = weights + row_size * LANE_COUNT + quarter_offset
        with function.loop_while(variables, row_size):
            (next_weights + variables[0] * 4).prefetch()
            for offset in (variables[0], variables[0] + 4):
                columns = (weights + offset * LANE_COUNT).load(_WORD_PAIRS)
                for index, row in enumerate(rows, 1):
                    values = (row + offset).load(INT32).broadcast(LANE_COUNT)
                    variables[index] += _multiply_words(values, columns)
            variables[0] += CHUNK_SIZE
        for index, row_sums in enumerate(variables[1:]):
            (sums + (first_row + index) * SUM_SIZE).store(row_sums)


def emit_byte_product(
    function: FunctionBuilder, rows: list[Value], chunk_offsets: Value, weights: Value, depth: Value
) -> list[Value]:
    """Return the product of each uint8 row with int8 `weights`, at most `MAX_BYTE_WEIGHT`.

    A row's `depth` bytes lie in chunks, at the int64 `chunk_offsets` from its address.
    """
    # A constant would be folded, and LLVM would no longer recognize pmaddwd.
    ones = depth.call_intrinsic("llvm.umin.i64", 1).apply("trunc", INT16).broadcast(2 * LANE_COUNT)
    variables = [function.make_constant(0), *[function.make_constant(0, SUMS)] * len(rows)]
    with function.loop_while(variables, depth):
        chunk_offset = (chunk_offsets + variables[0]).load(INT64)
        for offset in (0, 4):
            columns = (weights + (variables[0] + offset) * LANE_COUNT).load(_BYTE_QUADS)
            for index, row in enumerate(rows, 1):
                values = (row + chunk_offset + offset).load(INT32).broadcast(LANE_COUNT)
                variables[index] += _multiply_words(_multiply_bytes(values, columns), ones)
        variables[0] += CHUNK_SIZE
    return variables[1:]


def _multiply_words(first: Value, second: Value) -> Value:
    """Sum the products of int16 pairs. LLVM emits pmaddwd, or vpdpwssd with VNNI."""
    first, second = (
        value.apply("bitcast", _WORD_PAIRS).apply("sext", _WIDE_PAIRS) for value in (first, second)
    )
    even, odd = (first * second).split_pairs()
    return even + odd


def _multiply_bytes(unsigned: Value, signed: Value) -> Value:
    """Sum the products of byte pairs, saturated to int16. LLVM emits pmaddubsw."""
    first, second = (
        [
            half.apply(extension, _WIDE_PAIRS)
            for half in value.apply("bitcast", _BYTE_QUADS).split_pairs()
        ]
        for value, extension in [(unsigned, "zext"), (signed, "sext")]
    )
    total = first[0] * second[0] + first[1] * second[1]
    total = total.call_intrinsic("llvm.smax.v32i32", -(2**15))
    return total.call_intrinsic("llvm.smin.v32i32", 2**15 - 1).apply("trunc", _WORD_PAIRS)
