"""Choose a candidate for each range of the arguments, and join them into one form."""

from .chooser import Chooser

__all__ = ["Chooser"]
