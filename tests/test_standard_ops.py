"""The standard library beside its generated tests: third order, peers' values and warnings."""

import functools

import numpy as np
import pytest
from gen_ops import ops
from gen_ops.ops.tests.test_elementwise import CASES
from gen_ops.symbolic.domain import FiniteSet
from gen_ops.symbolic.expr import is_exact, loads
from gen_ops.testing import check_grad, suite
from scipy import special

EXACT = [case.name for case in CASES if is_exact(loads(case.formula))]


def arguments(op, rng):
    """Inputs and data inside the domains and away from kinks, which sit at round numbers."""

    def draw(domain):
        if isinstance(domain, FiniteSet):
            return np.resize(domain.values, 4)
        low, high = max(domain.low, 0), min(domain.high, max(domain.low, 0) + 3)
        return low + (high - low) * rng.permutation([0.13, 0.41, 0.59, 0.87]) * rng.uniform(0.97, 1)

    return [draw(op.domains[name]) for name in (*op.inputs, *op.data)]


@pytest.mark.parametrize("name", EXACT)
def test_third_order(name):
    op = getattr(ops, name)
    values = arguments(op, np.random.default_rng(0))
    check_grad(op, values, order=3, no_grad_set=set(range(len(op.inputs), len(values))))


def test_no_op_of_one_argument_has_an_accuracy_warning():
    assert [c.name for c in CASES if len([*c.inputs, *c.data]) == 1 and c.caveats] == []


SPECIAL = "exprel logit erfc erfcx erfinv gamma gammaln digamma ndtr log_ndtr xlogy xlog1py"


@pytest.mark.parametrize("name", EXACT)
def test_a_name_means_what_it_does_elsewhere(name):
    op = getattr(ops, name)
    values = arguments(op, np.random.default_rng(1))
    if name in SPECIAL.split() or isinstance(getattr(np, name, None), np.ufunc) or name == "sinc":
        peer = getattr(special if name in SPECIAL.split() else np, name)
    else:
        peer = torch_peer(name)
        values[0] = values[0] * ([1, -1, 3, -3] if name in SIGNED else 1)
    np.testing.assert_allclose(op(*values), peer(*values), rtol=1e-12, atol=1e-15)


SIGNED = [
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "celu",
    "selu",
    "log_sigmoid",
    "softsign",
    "hard_sigmoid",
    "hard_swish",
    "hard_tanh",
    "softshrink",
    "tanhshrink",
    "softplus",
    "silu",
    "mish",
    "gelu",
    "gelu_tanh",
    "sigmoid",
]


def torch_peer(name):
    torch = pytest.importorskip("torch")
    nn = torch.nn.functional

    def loss(function, **options):
        return functools.partial(function, reduction="none", **options)

    def focal(f, y):
        entropy = nn.binary_cross_entropy_with_logits(f, y, reduction="none")
        return (0.75 - 0.5 * y) * torch.expm1(-entropy) ** 2 * entropy

    peers = {
        "gelu_tanh": functools.partial(nn.gelu, approximate="tanh"),
        "prelu": lambda x, weight: nn.prelu(x[None], weight)[0],
        "rcbrt": lambda x: x ** (-1 / 3),
        "log1mexp": lambda x: torch.log(-torch.expm1(-x)),
        "squareplus": lambda x: (x + torch.hypot(x, torch.tensor(2.0))) / 2,
        "snake": lambda x, alpha: x + (1 - torch.cos(2 * alpha * x)) / (2 * alpha),
        "swiglu": lambda a, b: nn.silu(a) * b,
        "geglu": lambda a, b: nn.gelu(a) * b,
        "squared_error": lambda f, y: loss(nn.mse_loss)(f, y) / 2,
        "huber": loss(nn.huber_loss),
        "pseudo_huber": lambda f, y: special.pseudo_huber(1, f - y),
        "smooth_l1": loss(nn.smooth_l1_loss),
        "log_cosh": lambda f, y: torch.logaddexp(f - y, y - f) - np.log(2),
        "logistic_loss": loss(nn.binary_cross_entropy_with_logits),
        "focal": focal,
        "poisson": loss(nn.poisson_nll_loss),
        "tweedie": lambda f, y: 2 * (torch.exp(f / 2) + y * torch.exp(-f / 2)),
        "pinball": lambda f, y: loss(nn.l1_loss)(f, y) / 2,
        "gaussian_nll": loss(nn.gaussian_nll_loss),
    }
    spellings = (name, name.replace("_", ""))
    found = (getattr(home, s) for home in (nn, torch) for s in spellings if hasattr(home, s))
    peer = peers.get(name) or next(found)
    return lambda *values: np.asarray(peer(*map(torch.tensor, values)))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_gpu_check_runs_with_the_cpu_in_its_place(framework):
    cases = [case for case in CASES if case.name == "mish"]
    suite.check_device("gen_ops.ops", cases, framework, "cpu")
