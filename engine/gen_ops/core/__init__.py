"""The autodiff engine: tensors, the graph, the backward walk and the structural ops."""

from . import methods as methods  # `Tensor` is complete only with these
