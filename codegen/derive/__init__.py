"""The plain partials of a formula."""

from .partials import derive

__all__ = ["derive"]
