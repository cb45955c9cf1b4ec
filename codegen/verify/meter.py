"""Counts the work that a search does: a clock that is the same on every machine."""

import math


class Meter:
    """One step is about as much work as handling one term of a polynomial."""

    reading = 0
    limit = math.inf  # past this reading, a tree grows no more branches
