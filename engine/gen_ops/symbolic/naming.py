"""How partials and their kernels are named. Stored packages hold these names: only add to them."""

from __future__ import annotations

from typing import TypeAlias

Wrt: TypeAlias = tuple[int, ...]  # positions of inputs, in the order of differentiation

GRADIENT = "gradient"
VALUE_AND_GRADIENT = "value_and_gradient"
GRADIENT_PRODUCT = "gradient_product"
HESSIAN_PRODUCT = "hessian_product"


def result_prefix(index: int) -> str:
    """What stands before the name of each kernel of one of an op's results."""
    return f"r{index}_" if index else ""


def partial_kernel(wrt: Wrt) -> str:
    return "d" + "_".join(map(str, wrt)) if wrt else "value"


def chain_kernel(position: int) -> str:
    return f"chain{position}"


def row_kernel(order: int) -> str:
    return f"backward{order}" if order else "value"
