"""Candidate forms for a partial, each made for one point where the others fail."""

from .proposer import Proposer

__all__ = ["Proposer"]
