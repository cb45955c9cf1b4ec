"""Tools that check gradients."""

from .checker import GradientError, check_grad

__all__ = ["GradientError", "check_grad"]
