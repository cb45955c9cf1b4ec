"""Runs the pipeline for each op of a library: from the cache, or else in parallel processes."""

from .build import build_ops

__all__ = ["build_ops"]
