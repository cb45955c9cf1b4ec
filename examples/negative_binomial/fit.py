"""Boost the mean and the dispersion of counts together. Run `gen-ops` in this folder first."""

import lightgbm as lgb
import numpy as np
from gen_ops import boosting

from generated import negative_binomial

random = np.random.default_rng(0)
X = random.uniform(-1, 1, (8000, 3))
truth = np.column_stack([2 + np.sin(3 * X[:, 0]), np.where(X[:, 1] > 0, 0.5, -2.0)])
mean, dispersion = np.exp(truth.T)
counts = random.negative_binomial(1 / dispersion, 1 / (1 + mean * dispersion))
seen, held_out = slice(6000), slice(6000, None)


def main():
    # The likelihood is not convex in the dispersion.
    loss = boosting.objective(negative_binomial, curvature="floored", level=0.05)
    start = loss.starting_score(counts[seen])
    data = lgb.Dataset(X[seen], counts[seen], init_score=np.tile(start, (len(X[seen]), 1)))
    params = {"objective": loss, "num_class": 2, "num_leaves": 4, "num_threads": 1, "verbose": -1}
    scores = start + lgb.train(params, data, 100).predict(X[held_out], raw_score=True)
    for name, each in ("constant", start), ("boosted", scores), ("true", truth[held_out]):
        print(f"{name} held-out loss: {negative_binomial(each, counts[held_out]).mean():.4f}")
    errors = np.abs(scores - truth[held_out]).mean(0)
    print(f"mean error of the log mean: {errors[0]:.3f}")
    print(f"mean error of the log dispersion: {errors[1]:.3f}")


if __name__ == "__main__":
    main()
