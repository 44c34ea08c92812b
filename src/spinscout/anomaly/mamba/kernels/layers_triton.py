"""The layers around a Mamba block's scan, in Triton. A program processes `ROW_COUNT` steps, across sequence boundaries.

`W` is the block's width and 2 W its channel count. `grad_x` is the gradient of the loss with respect to x. Each
program writes its partial weight gradients to one row of a table with row stride `PARTIAL_STRIDE`.
"""

# Triton's convention: pointer parameters have no annotations, and compile-time constants are upper case.
# mypy: allow-untyped-defs, allow-incomplete-defs
# ruff: noqa: N803, N806

import triton
import triton.language as tl

_jit_for_any_count = triton.jit(do_not_specialize=["token_count", "length"])


@triton.jit
def _load_tile(matrix, rows, height, WIDTH: tl.constexpr, TILE_WIDTH: tl.constexpr):
    """Load `rows` of a matrix as a tile of `TILE_WIDTH` columns, zero-padded outside the matrix."""
    columns = tl.arange(0, TILE_WIDTH)[None, :]
    return tl.load(matrix + rows[:, None] * WIDTH + columns, (rows[:, None] < height) & (columns < WIDTH), 0.0)


@triton.jit
def _store_tile(matrix, rows, height, WIDTH: tl.constexpr, values):
    columns = tl.arange(0, values.shape[1])[None, :]
    tl.store(matrix + rows[:, None] * WIDTH + columns, values, (rows[:, None] < height) & (columns < WIDTH))


@triton.jit
def _load_vector(values, COUNT: tl.constexpr, STRIDE: tl.constexpr = 1):
    return tl.load(values + tl.arange(0, COUNT) * STRIDE)[None, :]


@triton.jit
def _store_column_sums(vector, values, STRIDE: tl.constexpr = 1):
    tl.store(vector + tl.arange(0, values.shape[1]) * STRIDE, tl.sum(values, 0))


@triton.jit
def _multiply_matrices(left, right):
    return tl.dot(left, right, input_precision="tf32x3")  # float32 accuracy, which plain tf32 lacks


@triton.jit
def _get_row_indices(ROW_COUNT: tl.constexpr):
    return tl.program_id(0).to(tl.int64) * ROW_COUNT + tl.arange(0, ROW_COUNT)


@triton.jit
def _load_shifted(values, rows, token_count, length, SHIFT: tl.constexpr, D: tl.constexpr):
    """Load the row `SHIFT` steps after each of `rows`; zeros where that is outside the sequence."""
    if SHIFT != 0:
        step = rows % length + SHIFT
        rows = tl.where((step >= 0) & (step < length) & (rows < token_count), rows + SHIFT, token_count)
    return _load_tile(values, rows, token_count, D, D)


@triton.jit
def _convolve(signal, conv_weight, conv_bias, rows, token_count, length, D: tl.constexpr, TAP_COUNT: tl.constexpr):
    result = _load_vector(conv_bias, D)
    for tap in tl.static_range(TAP_COUNT):
        result += _load_vector(conv_weight + tap, D, TAP_COUNT) * _load_shifted(
            signal, rows, token_count, length, tap + 1 - TAP_COUNT, D
        )
    return result


@triton.jit
def _project_low_rank(activated, x_proj, r, D: tl.constexpr):
    return tl.sum(activated * _load_vector(x_proj + r * D, D), 1)[:, None]


@triton.jit
def _compute_raw_step(activated, x_proj, dt_proj, dt_bias, D: tl.constexpr, RANK: tl.constexpr):
    result = _load_vector(dt_bias, D)
    for r in tl.static_range(RANK):
        result += _project_low_rank(activated, x_proj, r, D) * _load_vector(dt_proj + r, D, RANK)
    return result


@triton.jit
def _differentiate_silu(x):
    gate_value = tl.sigmoid(x)
    return gate_value * (1 + x * (1 - gate_value))


@triton.jit
def _softplus(x):
    decay = tl.exp(-tl.abs(x))
    series = decay * (1 - decay * (1 / 2 - decay * (1 / 3 - decay * (1 / 4 - decay / 5))))
    # The series avoids the rounding error of 1 + decay.
    return tl.where(x < 0, 0.0, x) + tl.where(decay < 0.05, series, tl.log(1 + decay))


@_jit_for_any_count
def project_input(
    x, norm, in_proj, signal, gate, token_count, W: tl.constexpr, EPSILON: tl.constexpr, ROW_COUNT: tl.constexpr
):
    """Apply the RMS norm and the input projection."""
    D: tl.constexpr = 2 * W
    rows = _get_row_indices(ROW_COUNT)
    d = tl.arange(0, D)
    values = _load_tile(x, rows, token_count, W, W)
    normalised = values * tl.rsqrt(tl.sum(values * values, 1) / W + EPSILON)[:, None] * _load_vector(norm, W)
    _store_tile(signal, rows, token_count, D, _multiply_matrices(normalised, tl.trans(_load_tile(in_proj, d, D, W, W))))
    _store_tile(
        gate, rows, token_count, D, _multiply_matrices(normalised, tl.trans(_load_tile(in_proj + D * W, d, D, W, W)))
    )


@_jit_for_any_count
def project_input_backward(
    x, norm, in_proj, conv_weight, grad_result, grad_convolved, grad_gate, grad_x, grad_norm, grad_in_proj, token_count,
    length, W: tl.constexpr, EPSILON: tl.constexpr, TAP_COUNT: tl.constexpr, ROW_COUNT: tl.constexpr,
    PARTIAL_STRIDE: tl.constexpr,
):  # fmt: skip
    """Backpropagate through the convolution input, the input projection, the RMS norm and the residual path."""
    D: tl.constexpr = 2 * W
    rows = _get_row_indices(ROW_COUNT)
    d = tl.arange(0, D)
    partial_offset = tl.program_id(0).to(tl.int64) * PARTIAL_STRIDE
    values = _load_tile(x, rows, token_count, W, W)
    weight = _load_vector(norm, W)
    scale = tl.rsqrt(tl.sum(values * values, 1) / W + EPSILON)[:, None]
    unit = values * scale
    grad_signal = tl.zeros((ROW_COUNT, D), tl.float32)
    grad_gates = _load_tile(grad_gate, rows, token_count, D, D)
    for tap in tl.static_range(TAP_COUNT):
        grad_signal += _load_vector(conv_weight + tap, D, TAP_COUNT) * _load_shifted(
            grad_convolved, rows, token_count, length, TAP_COUNT - 1 - tap, D
        )
    grad_normalised = _multiply_matrices(grad_signal, _load_tile(in_proj, d, D, W, W)) + _multiply_matrices(
        grad_gates, _load_tile(in_proj + D * W, d, D, W, W)
    )
    grad_unit = grad_normalised * weight
    grad_values = scale * (grad_unit - unit * (tl.sum(grad_unit * unit, 1) / W)[:, None])
    _store_tile(grad_x, rows, token_count, W, _load_tile(grad_result, rows, token_count, W, W) + grad_values)
    _store_column_sums(grad_norm + partial_offset, grad_normalised * unit)
    _store_tile(grad_in_proj + partial_offset, d, D, W, _multiply_matrices(tl.trans(grad_signal), unit * weight))
    _store_tile(grad_in_proj + partial_offset + D * W, d, D, W, _multiply_matrices(tl.trans(grad_gates), unit * weight))


@_jit_for_any_count
def compute_scan_inputs(
    signal, conv_weight, conv_bias, x_proj, dt_proj, dt_bias, u, selected, delta, token_count, length, W: tl.constexpr,
    TAP_COUNT: tl.constexpr, RANK: tl.constexpr, SELECTED_WIDTH: tl.constexpr, P: tl.constexpr, ROW_COUNT: tl.constexpr,
):  # fmt: skip
    """Compute `u`, `delta`, B and C. `P` is `SELECTED_WIDTH` rounded up to a power of two."""
    D: tl.constexpr = 2 * W
    rows = _get_row_indices(ROW_COUNT)
    convolved = _convolve(signal, conv_weight, conv_bias, rows, token_count, length, D, TAP_COUNT)
    activated = convolved * tl.sigmoid(convolved)
    projected = _multiply_matrices(activated, tl.trans(_load_tile(x_proj, tl.arange(0, P), SELECTED_WIDTH, D, D)))
    _store_tile(u, rows, token_count, D, activated)
    _store_tile(selected, rows, token_count, SELECTED_WIDTH, projected)
    _store_tile(delta, rows, token_count, D, _softplus(_compute_raw_step(activated, x_proj, dt_proj, dt_bias, D, RANK)))


@_jit_for_any_count
def compute_scan_inputs_backward(
    signal, conv_weight, conv_bias, x_proj, dt_proj, dt_bias, skip, grad_y, grad_u, grad_delta, grad_selected,
    grad_convolved, grad_conv_weight, grad_conv_bias, grad_x_proj, grad_dt_proj, grad_dt_bias, token_count, length,
    W: tl.constexpr, TAP_COUNT: tl.constexpr, RANK: tl.constexpr, SELECTED_WIDTH: tl.constexpr, P: tl.constexpr,
    ROW_COUNT: tl.constexpr, PARTIAL_STRIDE: tl.constexpr,
):  # fmt: skip
    """Backpropagate through `compute_scan_inputs` to the convolution output."""
    D: tl.constexpr = 2 * W
    rows = _get_row_indices(ROW_COUNT)
    p = tl.arange(0, P)
    partial_offset = tl.program_id(0).to(tl.int64) * PARTIAL_STRIDE
    convolved = _convolve(signal, conv_weight, conv_bias, rows, token_count, length, D, TAP_COUNT)
    activated = convolved * tl.sigmoid(convolved)
    raw = _compute_raw_step(activated, x_proj, dt_proj, dt_bias, D, RANK)
    grad_raw = _load_tile(grad_delta, rows, token_count, D, D) * tl.sigmoid(raw)
    grad_projected = _load_tile(grad_selected, rows, token_count, SELECTED_WIDTH, P)
    for r in tl.static_range(RANK):
        grad_low = tl.sum(grad_raw * _load_vector(dt_proj + r, D, RANK), 1)[:, None]
        grad_projected = tl.where(p[None, :] == r, grad_low, grad_projected)
        _store_column_sums(
            grad_dt_proj + partial_offset + r, grad_raw * _project_low_rank(activated, x_proj, r, D), RANK
        )
    grad_activated = _load_tile(grad_u, rows, token_count, D, D) + _load_tile(
        grad_y, rows, token_count, D, D
    ) * _load_vector(skip, D)
    grad_output = (
        grad_activated + _multiply_matrices(grad_projected, _load_tile(x_proj, p, SELECTED_WIDTH, D, D))
    ) * _differentiate_silu(convolved)
    _store_tile(grad_convolved, rows, token_count, D, grad_output)
    _store_tile(
        grad_x_proj + partial_offset, p, SELECTED_WIDTH, D, _multiply_matrices(tl.trans(grad_projected), activated)
    )
    _store_column_sums(grad_dt_bias + partial_offset, grad_raw)
    _store_column_sums(grad_conv_bias + partial_offset, grad_output)
    for tap in tl.static_range(TAP_COUNT):
        _store_column_sums(
            grad_conv_weight + partial_offset + tap,
            grad_output * _load_shifted(signal, rows, token_count, length, tap + 1 - TAP_COUNT, D),
            TAP_COUNT,
        )


@_jit_for_any_count
def project_output(x, y, u, gate, skip, out_proj, result, token_count, W: tl.constexpr, ROW_COUNT: tl.constexpr):
    """Apply the skip connection, the gate, the output projection and the residual connection."""
    D: tl.constexpr = 2 * W
    rows = _get_row_indices(ROW_COUNT)
    gates = _load_tile(gate, rows, token_count, D, D)
    scanned = _load_tile(y, rows, token_count, D, D) + _load_vector(skip, D) * _load_tile(u, rows, token_count, D, D)
    mixed = _multiply_matrices(
        scanned * gates * tl.sigmoid(gates), tl.trans(_load_tile(out_proj, tl.arange(0, W), W, D, D))
    )
    _store_tile(result, rows, token_count, W, _load_tile(x, rows, token_count, W, W) + mixed)


@_jit_for_any_count
def project_output_backward(
    y, u, gate, skip, out_proj, grad_result, grad_y, grad_gate, grad_skip, grad_out_proj, token_count, W: tl.constexpr,
    ROW_COUNT: tl.constexpr, PARTIAL_STRIDE: tl.constexpr,
):  # fmt: skip
    """Backpropagate through `project_output`."""
    D: tl.constexpr = 2 * W
    rows = _get_row_indices(ROW_COUNT)
    w = tl.arange(0, W)
    partial_offset = tl.program_id(0).to(tl.int64) * PARTIAL_STRIDE
    gates = _load_tile(gate, rows, token_count, D, D)
    activated = _load_tile(u, rows, token_count, D, D)
    scanned = _load_tile(y, rows, token_count, D, D) + _load_vector(skip, D) * activated
    gate_activation = gates * tl.sigmoid(gates)
    grad_output = _load_tile(grad_result, rows, token_count, W, W)
    grad_gated = _multiply_matrices(grad_output, _load_tile(out_proj, w, W, D, D))
    _store_tile(grad_y, rows, token_count, D, grad_gated * gate_activation)
    _store_tile(grad_gate, rows, token_count, D, grad_gated * scanned * _differentiate_silu(gates))
    _store_column_sums(grad_skip + partial_offset, grad_gated * gate_activation * activated)
    _store_tile(
        grad_out_proj + partial_offset, w, W, D, _multiply_matrices(tl.trans(grad_output), scanned * gate_activation)
    )
