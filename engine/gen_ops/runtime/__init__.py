"""What a generated package calls. Stored packages rely on these names: only add to them."""

from math import inf

from ..core.tensor import Operand
from ..standalone.layout import _Axis as Axis
from ..symbolic.domain import FiniteSet, Interval
from .definition import Result, RowResult
from .op import Op
from .package import Arguments, Package
from .row_op import RowOp
from .shaped_op import ShapedOp

__all__ = [
    "Arguments",
    "Axis",
    "FiniteSet",
    "Interval",
    "Op",
    "Operand",
    "Package",
    "Result",
    "RowOp",
    "RowResult",
    "ShapedOp",
    "inf",
]
