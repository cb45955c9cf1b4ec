"""The layers of an 8B language model: as generated ops, in plain PyTorch, and in Liger-Kernel."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

import torch
import torch.nn.functional as F
from gen_ops.codegen import define
from gen_ops.ops import torch_ops

HIDDEN, INNER, VOCABULARY, CAP = 4096, 14336, 128256, 30.0
GEGLU = {"expr": "gelu_tanh(a) * b", "inputs": ["a", "b"]}
DYT = {"expr": "weight * tanh(alpha*x) + bias", "inputs": ["x", "alpha", "weight", "bias"]}
CAPPED = {
    "expr": f"u = {CAP} * tanh(z / {CAP})\nlog(sum(exp(u))) - u[label]",
    "inputs": ["z"],
    "data": ["label"],
}
JSD = {
    "expr": "m = log((exp(p) + exp(q)) / 2)\nsum(exp(p)*(p - m) + exp(q)*(q - m)) / 2",
    "inputs": ["q"],
    "data": ["p"],
}


class Layer(NamedTuple):
    width: int
    arguments: str  # a word of `KINDS` for each
    op: str | dict  # a standard op, or the keys of `define`
    eager: Callable
    liger: Callable | None
    is_loss: bool = False  # then the mean over the rows is taken

    def generated(self):
        if isinstance(self.op, str):
            return getattr(torch_ops, self.op)
        return define(**self.op, order=1).torch


KINDS = {
    "rows": lambda rows, width: torch.randn(rows, width),
    "weight": lambda rows, width: torch.randn(width),
    "number": lambda rows, width: torch.full((1,), 0.5),
    "log": lambda rows, width: torch.randn(rows, width).log_softmax(-1),
    "target": lambda rows, width: torch.randn(rows, width).log_softmax(-1),
    "label": lambda rows, width: torch.randint(width, (rows,)),
}
DATA = ("target", "label")


def liger(module, name, *options):
    def call(*arguments):
        function = getattr(import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function")
        result = function.apply(*arguments, *options)
        return result[0] if isinstance(result, tuple) else result

    return call


def jsd(q, p):
    q, p = q.float(), p.float()
    m = ((p.exp() + q.exp()) / 2).log()
    return (p.exp() * (p - m) + q.exp() * (q - m)).sum(-1) / 2


LAYERS = {
    "swiglu": Layer(
        INNER, "rows rows", "swiglu", lambda a, b: F.silu(a) * b, liger("swiglu", "SiLUMul")
    ),
    "geglu": Layer(
        INNER,
        "rows rows",
        GEGLU,
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        liger("geglu", "GELUMul"),
    ),
    "rms_norm": Layer(
        HIDDEN,
        "rows weight",
        "rms_norm",
        lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
        liger("rms_norm", "RMSNorm", 1e-6),
    ),
    "layer_norm": Layer(
        HIDDEN,
        "rows weight weight",
        "layer_norm",
        lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
        liger("layer_norm", "LayerNorm", 1e-5),
    ),
    "cross_entropy": Layer(
        VOCABULARY,
        "rows label",
        "softmax_cross_entropy",
        F.cross_entropy,
        liger("cross_entropy", "CrossEntropy", None),
        is_loss=True,
    ),
    "capped_cross_entropy": Layer(
        VOCABULARY,
        "rows label",
        CAPPED,
        lambda z, label: F.cross_entropy(CAP * torch.tanh(z / CAP), label),
        liger("cross_entropy", "CrossEntropy", None, -100, 0.0, 0.0, "mean", CAP),
        is_loss=True,
    ),
    "jsd": Layer(VOCABULARY, "log target", JSD, jsd, liger("jsd", "JSD"), is_loss=True),
    "dyt": Layer(
        HIDDEN,
        "rows number weight weight",
        DYT,
        lambda x, alpha, weight, bias: weight * torch.tanh(alpha * x) + bias,
        liger("dyt", "DyT"),
    ),
    "mish": Layer(INNER, "rows", "mish", F.mish, None),
}
