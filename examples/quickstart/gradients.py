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
rows = {"score": scores, "loss": loss, "slope": slope, "curvature": scores.grad}
for name, row in rows.items():
    print(f"{name:9}", [float(f"{x:.4g}") for x in row.numpy()])
