"""Compile the value, backward and double backward of each op for sm_90 and gfx942."""

import os
import tomllib
from importlib import import_module
from importlib.resources import files

import click
import torch
from gen_ops import gpu


def launches(op, rule, dtype):
    def argument(position):
        if position in rule.labels:
            return torch.zeros(64, dtype=torch.int64)
        shape = (64, 1024, *(rule.cores[position] if hasattr(rule, "cores") else ()))
        return torch.empty(shape, dtype=dtype, requires_grad=position < len(rule.inputs))

    arguments = list(map(argument, range(rule.first_param)))
    inputs = arguments[: len(rule.inputs)]
    with gpu.planned() as found:
        ys = op(*arguments)
        for _ in range(2):
            ys = ys if isinstance(ys, tuple) else (ys,)
            ys = torch.autograd.grad(ys, inputs, [y.detach() for y in ys], create_graph=True)
    return found


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--package", default="gen_ops.ops")
@click.option("--dtype", "dtypes", multiple=True, default=["bfloat16", "float32", "float64"])
def main(names, package, dtypes):
    os.environ["GEN_OPS_BACKEND"] = "triton"
    module, count = import_module(f"{package}.torch_ops"), 0
    for name in names or tomllib.loads((files(package) / "triton.toml").read_text("utf-8")):
        for dtype in dtypes:
            found = launches(getattr(module, name), module._RULES[name], getattr(torch, dtype))
            if len(found) < 3:
                raise click.ClickException(f"{name}, {dtype}: a pass has no kernel")
            for launch in found:
                count += len([launch.compile(each) for each in ("sm_90", "gfx942")])
    click.echo(f"{count} kernels compiled")


if __name__ == "__main__":
    main()
