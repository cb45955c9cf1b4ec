from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from gen_ops import Tensor, autograd

STANDARD = (Path(__file__).parents[2] / "ops.toml").read_text(encoding="utf-8")
UNSEEN = Path(__file__).with_name("formulas.toml").read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def rows(generate):
    """The standard row-wise ops, and the formulas of formulas.toml."""
    [standard] = [part for part in STANDARD.split("\n# ") if part.startswith("Row-wise ops")]
    return generate(f"# {standard}\n{UNSEEN}")


@pytest.fixture(params=["c", "numpy", "torch", "torch alone", "jax"])
def target(request, rows, monkeypatch):
    """`target(name, inputs, *data, head=..., **keywords)` gives the value and each gradient."""
    name = request.param.split()[0]
    if name in ("c", "numpy"):
        return lambda op, *a, **k: _in_engine(getattr(rows, op).on_backend(name), *a, **k)
    pytest.importorskip(name)
    module = import_module(f"{rows.__name__}.{name}_ops")
    if request.param == "torch alone":
        monkeypatch.setattr(module, "_library", lambda name: None)
    run = _in_torch if name == "torch" else _in_jax
    return lambda op, *a, **k: run(getattr(module, op), *a, **k)


def _in_engine(op, inputs, *data, head=1.0, **keywords):
    xs = [Tensor(np.asarray(x)) for x in inputs]
    for x in xs:
        x.attach_grad()
    with autograd.record():
        y = op(*xs, *data, **keywords)
    grads = autograd.grad(y, xs, Tensor(np.full(y.shape, head, y.dtype)))
    return [tensor.numpy() for tensor in (y, *grads)]


def _in_torch(op, inputs, *data, head=1.0, **keywords):
    import torch

    xs = [torch.tensor(np.asarray(x), requires_grad=True) for x in inputs]
    y = op(*xs, *(torch.tensor(np.asarray(d)) for d in data), **keywords)
    grads = torch.autograd.grad(y, xs, torch.tensor(np.full(y.shape, head), dtype=y.dtype))
    return [tensor.detach().numpy() for tensor in (y, *grads)]


def _in_jax(op, inputs, *data, head=1.0, **keywords):
    import jax

    with jax.enable_x64(True):
        data = list(map(np.asarray, data))
        y, pull_back = jax.vjp(lambda *xs: op(*xs, *data, **keywords), *map(np.asarray, inputs))
        return list(map(np.asarray, (y, *pull_back(np.full(y.shape, head, y.dtype)))))
