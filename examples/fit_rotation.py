"""Fit a rotation to noisy points by Newton's method, from the identity.

That start is where Rodrigues' formula divides by 0, so its typed gradient and Hessian are NaN.
"""

import numpy as np
from gen_ops import func, ops
from scipy.spatial.transform import Rotation

random = np.random.default_rng(0)
truth = np.array([0.4, -0.6, 0.5])
points = random.normal(size=(1000, 3))
seen = ops.rotate(truth, points) + 0.05 * random.normal(size=points.shape)


def loss(w):
    return ((ops.rotate(w, points) - seen) ** 2).mean()


def main():
    w = np.zeros(3)
    for step in range(1, 21):
        move = np.linalg.solve(func.hessian(loss)(w), func.grad(loss)(w))
        w = w - move
        print(f"loss after step {step}: {loss(w):.9f}")
        if np.linalg.norm(move) < 1e-10:
            break
    best, _ = Rotation.align_vectors(seen, points)
    print(f"steps: {step}")
    print(f"distance from the truth: {np.linalg.norm(w - truth):.2g}")
    print(f"distance from SciPy's fit: {np.linalg.norm(w - best.as_rotvec()):.2g}")


if __name__ == "__main__":
    main()
