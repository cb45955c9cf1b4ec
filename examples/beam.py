"""Fit a network to the equation of a bent beam, with no samples of its solution.

A simply supported beam under a uniform load obeys w'''' = 1, with w = w'' = 0 at both ends. The
loss holds a fourth derivative of tanh, so its gradient by the weights needs the fifth.
"""

import numpy as np
from gen_ops import func, ops
from scipy.optimize import minimize

HIDDEN = 8
POINTS = np.linspace(0, 1, 21)
ENDS = np.array([0.0, 1.0])


def deflection(weights, x):
    slope, offset, height = weights.reshape(3, HIDDEN)
    return ops.tanh(x[:, None] * slope + offset) @ height


def by_x(f):
    """The derivative at every point at once, since each value depends on its own point only."""
    return func.grad(lambda weights, x: f(weights, x).sum(), argnums=1)


curvature = by_x(by_x(deflection))
load = by_x(by_x(curvature))


def loss(weights):
    inside = np.mean((load(weights, POINTS) - 1) ** 2)
    at_ends = np.sum(deflection(weights, ENDS) ** 2 + curvature(weights, ENDS) ** 2)
    return inside + 10 * at_ends


def main():
    start = np.random.default_rng(0).normal(0, 0.5, 3 * HIDDEN)
    fit = minimize(func.value_and_grad(loss), start, jac=True, options={"maxiter": 300})
    x = np.linspace(0, 1, 101)
    exact = (x**4 - 2 * x**3 + x) / 24
    error = np.max(np.abs(deflection(fit.x, x) - exact))
    print(f"loss: {fit.fun:.2e}")
    print(f"largest error over largest deflection: {error / exact.max():.2e}")


if __name__ == "__main__":
    main()
