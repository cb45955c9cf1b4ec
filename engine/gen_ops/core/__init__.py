"""The autodiff engine: tensors, the graph, the backward walk and the structural ops."""

# First, because it imports the modules that need `Tensor` once it has defined it.
from . import tensor as tensor
