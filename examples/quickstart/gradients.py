"""A loss and two orders of its gradient, at scores where the formula as typed gives NaN.

Run `gen-ops` in this folder first.
"""

import numpy as np
from gen_ops import Tensor, autograd

from generated import logistic_loss

scores, labels = Tensor([-800.0, -1.0, 40.0, 800.0]), np.array([1.0, 0.0, 1.0, 0.0])
scores.attach_grad()
with autograd.record():
    loss = logistic_loss(scores, labels)
    [slope] = autograd.grad(loss, scores, create_graph=True)
slope.backward()

print("backend  ", logistic_loss.backend)
print("score    ", scores.numpy())
print("loss     ", loss.numpy())
print("slope    ", slope.numpy())
print("curvature", scores.grad.numpy())
