"""Linear systems, by elimination. The steps are written out, so a matrix keeps the example's size."""

from __future__ import annotations

import torch

from torchshims.capture import values
from torchshims.core.aliases import Passed, Tensor
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import NotCovered, always, rule
from torchshims.shims.onnx._rules.tools import choose

MOST_ROWS = 64


def _square(x: Tensor) -> tuple[Tensor, int]:
    x, count = tools.pinned(x, -1)
    if not 0 < count <= MOST_ROWS:
        raise NotCovered(f"a matrix of more than {MOST_ROWS} rows, or of none")
    return x, count


def _identity(like: Tensor, count: int) -> Tensor:
    return (tools.steps(count, like, 1) == tools.steps(count, like)).to(like.dtype)


def _swapped(rows: Tensor, step: int, other: Tensor) -> Tensor:
    places = tools.steps(rows.size(-2), rows, 1)
    return rows.gather(-2, choose(places == step, other, choose(places == other, step, places)).expand(rows.shape))


def _factored(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """L below the diagonal and U from there on, and the row that each step has swapped with its own."""
    rows, columns, swaps = tools.steps(x.size(-2), x, 1), tools.steps(x.size(-1), x), []
    for step in range(count):
        swaps.append(choose(rows < step, -1, x.narrow(-1, step, 1).abs()).max(-2, keepdim=True)[1])
        x = _swapped(x, step, swaps[-1])
        row = x.narrow(-2, step, 1)
        pivot = row.narrow(-1, step, 1)
        shares = x.narrow(-1, step, 1) / choose(pivot == 0, 1, pivot)
        x = choose(rows > step, choose(columns > step, x - shares * row, choose(columns == step, shares, x)), x)
    return x, torch.cat(swaps, -1).select(-2, 0)


def _substituted(triangle: Tensor, right: Tensor, is_upper: bool, has_ones: bool = False) -> Tensor:
    triangle, count = _square(triangle)
    rows = tools.steps(count, right, 1)
    for step in reversed(range(count)) if is_upper else range(count):
        column, row = triangle.narrow(-1, step, 1), right.narrow(-2, step, 1)
        row = row if has_ones else row / column.narrow(-2, step, 1)
        right = choose(rows == step, row, choose(rows < step if is_upper else rows > step, right - column * row, right))
    return right


def _solved(factors: Tensor, swaps: Tensor, right: Tensor) -> Tensor:
    factors, count = _square(factors)
    right = right + torch.zeros_like(factors.narrow(-1, 0, 1))
    for step in range(count):
        right = _swapped(right, step, swaps.narrow(-1, step, 1).unsqueeze(-1))
    return _substituted(factors, _substituted(factors, right, False, True), True)


def _diagonal(x: Tensor) -> Tensor:
    count = _square(x)[1]
    return x.reshape([*x.shape[:-2], count * count]).index_select(-1, tools.steps(count, x) * (count + 1))


def _first(is_bad: Tensor) -> Tensor:
    """LAPACK's `info`, which counts from 1."""
    is_bad = is_bad.float()
    return choose(is_bad.sum(-1) > 0, is_bad.max(-1)[1] + 1, 0)


@rule("linalg_inv inverse", new=always)
def inverse(x: Tensor) -> Tensor:
    return inverse_with_info(x)[0]


@rule("linalg_inv_ex", new=always)
def inverse_with_info(x: Tensor, checks: bool = False) -> tuple[Tensor, Tensor]:
    return solve_with_info(x, _identity(x, _square(x)[1]), is_matrix=True)


@rule("linalg_solve", new=always)
def solve(x: Tensor, right: Tensor, is_left: bool = True) -> Tensor:
    return solve_with_info(x, right, is_left)[0]


@rule("linalg_solve_ex", new=always)
def solve_with_info(
    x: Tensor, right: Tensor, is_left: bool = True, checks: bool = False, is_matrix: bool = False
) -> tuple[Tensor, Tensor]:
    if not is_left:
        found, info = solve_with_info(x.transpose(-1, -2), right.transpose(-1, -2), is_matrix=True)
        return found.transpose(-1, -2), info
    with values.paused():  # Eager tells vectors from a matrix by their shape.
        are_vectors = not is_matrix and (right.dim() == 1 or bool(right.shape == x.shape[:-1]))
    factors, swaps = _factored(*_square(x))
    found = _solved(factors, swaps, right.unsqueeze(-1) if are_vectors else right)
    return found.select(-1, 0) if are_vectors else found, _first(_diagonal(factors) == 0)


@rule("linalg_solve_triangular", new=always)
def solve_triangular(x: Tensor, right: Tensor, is_upper: bool, is_left: bool, has_ones: bool) -> Tensor:
    if is_left:
        return _substituted(x, right, is_upper, has_ones)
    return _substituted(x.transpose(-1, -2), right.transpose(-1, -2), not is_upper, has_ones).transpose(-1, -2)


@rule("triangular_solve", new=always)
def triangular_solve(right: Tensor, x: Tensor, is_upper: bool, transposes: bool, has_ones: bool) -> Passed:
    found = _substituted(x.transpose(-1, -2) if transposes else x, right, is_upper != transposes, has_ones)
    return found, x.expand([*found.shape[:-2], *x.shape[-2:]])


@rule("linalg_slogdet slogdet", new=always)
def slogdet(x: Tensor) -> tuple[Tensor, Tensor]:
    x, count = _square(x)
    factors, swaps = _factored(x, count)
    pivots = _diagonal(factors)
    return choose(swaps == tools.steps(count, x), pivots, -pivots).sign().prod(-1), pivots.abs().log().sum(-1)


@rule("linalg_lu_factor_ex _lu_with_info", new=always)
def lu_factor_with_info(x: Tensor, pivots: bool, checks: bool = False) -> tuple[Tensor, ...]:
    if not pivots:
        raise NotCovered("a factorisation without pivots")
    x, rows = tools.pinned(x, -2)
    x, columns = _square(x)
    count = min(rows, columns)
    factors, swaps = _factored(x, count)
    return factors, swaps + 1, _first(_diagonal(factors[..., :count, :count]) == 0)


rule("linalg_lu_factor", new=always)(lambda x, pivots: lu_factor_with_info(x, pivots)[:2])
rule("lu_solve", new=always)(
    lambda right, factors, swaps: _solved(factors, choose(swaps > 0, swaps.long() - 1, 0), right)
)


@rule("linalg_cholesky_ex", new=always)
def cholesky_with_info(x: Tensor, is_upper: bool = False, checks: bool = False) -> tuple[Tensor, Tensor]:
    x, count = _square(x.transpose(-1, -2) if is_upper else x)
    rows, columns = tools.steps(count, x, 1), []
    for step in range(count):
        column = x.narrow(-1, step, 1)
        columns.append(choose(rows < step, 0, column / column.narrow(-2, step, 1).sqrt()))
        x = x - columns[-1] * columns[-1].transpose(-1, -2)
    lower = torch.cat(columns, -1)
    return lower.transpose(-1, -2) if is_upper else lower, _first(~(_diagonal(lower) > 0))


rule("linalg_cholesky cholesky", new=always)(lambda x, is_upper=False: cholesky_with_info(x, is_upper)[0])


@rule("cholesky_solve", new=always)
def cholesky_solve(right: Tensor, x: Tensor, is_upper: bool) -> Tensor:
    lower = x.transpose(-1, -2) if is_upper else x
    return _substituted(lower.transpose(-1, -2), _substituted(lower, right, False), True)


rule("cholesky_inverse", new=always)(lambda x, is_upper: cholesky_solve(_identity(x, _square(x)[1]), x, is_upper))


@rule("_grouped_mm", new=always)
def grouped_product(x: Tensor, weights: Tensor, ends: Tensor | None, bias: object = None, *rest: object) -> Tensor:
    """Each run of rows times a matrix of its own, as in a mixture of experts."""
    if (x.dim(), weights.dim()) != (2, 3) or ends is None or bias is not None:
        raise NotCovered("these arguments")
    weights, count = tools.pinned(weights, 0)
    edges = [tools.number(0, x, torch.int64), *(ends[group].long() for group in range(count))]
    if torch._C._get_tracing_state():
        runs = [x[edges[group] : edges[group + 1]] @ weights[group] for group in range(count)]
        return tools.resized(torch.cat(runs), 0, x.size(0))
    # An export cannot cut by data without knowing its range, so there every row meets every matrix.
    rows, found = tools.steps(x.size(0), x, 1), x.new_zeros([x.size(0), weights.size(2)])
    for group in range(count):
        found = torch.where((rows < edges[group + 1]) & ~(rows < edges[group]), x @ weights[group], found)
    return found
