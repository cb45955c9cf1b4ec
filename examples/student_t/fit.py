"""Fit Student's t distribution by Newton steps with the exact Hessian.

Run `gen-ops` in this folder first: it writes the package `generated` from `ops.toml`.
"""

import numpy as np
from gen_ops import func
from scipy import optimize, stats

from generated import student_t_nll


def parameters(free):
    """Degrees of freedom, location and scale, from three unconstrained numbers."""
    return np.exp(free[0]), free[1], np.exp(free[2])


def loss(free, sample):
    return student_t_nll(*parameters(free), sample).mean()


def main():
    sample = stats.t.rvs(df=4, loc=1.5, scale=2, size=2000, random_state=0)
    fit = optimize.minimize(
        func.value_and_grad(loss),
        x0=np.zeros(3),
        args=(sample,),
        method="trust-exact",
        jac=True,
        hess=func.hessian(loss),
        tol=1e-8,
    )
    print(f"steps: {fit.nit}")
    for source, values in ("gen-ops", parameters(fit.x)), ("scipy.stats", stats.t.fit(sample)):
        for name, value in zip(("df", "loc", "scale"), values, strict=True):
            print(f"{source} {name}: {value:.5f}")


if __name__ == "__main__":
    main()
