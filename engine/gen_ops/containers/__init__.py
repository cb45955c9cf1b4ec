"""Ops on other libraries' containers: labelled, lazy, sparse and masked arrays.

Each kind's module takes that container off the arguments, repeats the call on what was inside, and
puts the container back on the results, so they nest. A module, and with it its library, is imported
only when an argument is of its kind.
"""

from importlib import import_module
from typing import Any

from .call import Call, outermost


class Unwrapping(Call):
    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        if not (kind := outermost(arguments)):
            return super().__call__(*arguments)
        module = import_module(f".{kind}", __name__)
        return tuple((module.elementwise if self.axis is None else module.rowwise)(self, arguments))
