"""Time and peak memory of forward plus backward on a GPU, at the sizes of an 8B model.

The peers are PyTorch eager, torch.compile and Liger-Kernel, if it is there. The limit is a copy
of as many bytes as the layer must move. With no GPU, toy sizes run in Triton's interpreter.
"""

import os
import time
from importlib.util import find_spec

import click
import torch
from gen_ops import gpu
from harness import counts
from harness.layers import DATA, KINDS, LAYERS

HAS_GPU = torch.cuda.is_available()
TOY = 4, 64


def arguments_of(layer, rows, width, dtype, device):
    torch.manual_seed(0)
    with torch.device(device):
        made = [(kind, KINDS[kind](rows, width)) for kind in layer.arguments.split()]
    return [x if k == "label" else x.to(dtype).requires_grad_(k not in DATA) for k, x in made]


def step(function, layer, arguments, head):
    y = function(*arguments)
    y, head = (y.mean(), None) if layer.is_loss else (y, head)
    return y, *torch.autograd.grad(y, [x for x in arguments if x.requires_grad], head)


def measure(run):
    """Milliseconds, and the peak of the bytes allocated on top of the arguments."""
    if not HAS_GPU:
        start = time.perf_counter()
        run()
        return 1e3 * (time.perf_counter() - start), 0
    from triton.testing import do_bench

    milliseconds = do_bench(run, return_mode="median")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return milliseconds, torch.cuda.max_memory_allocated() - before


def race(layer, rows, dtype):
    shape, device = ((rows, layer.width), "cuda") if HAS_GPU else (TOY, "cpu")
    contenders = {"eager": layer.eager, "gen-ops": layer.generated()}
    if HAS_GPU:
        contenders["compile"] = torch.compile(layer.eager)
    if HAS_GPU and layer.liger and find_spec("liger_kernel"):
        contenders["liger"] = layer.liger
    found, right = {}, None
    for name, function in contenders.items():
        # Afresh, since Liger writes over them.
        arguments = arguments_of(layer, *shape, dtype, device)
        head = torch.randn_like(arguments[0])
        results = [x.float().clone() for x in step(function, layer, arguments, head)]
        for result, other in zip(results, right := right or results, strict=True):
            if not (result - other).norm() <= 0.05 * other.norm():
                raise click.ClickException(f"{name} and eager disagree")
        found[name] = measure(lambda f=function, a=arguments, h=head: step(f, layer, a, h))
    # Each direction reads the large arguments. Then come their gradients, the result and its head.
    large = [x for x in arguments if x.shape == head.shape]
    moved = 2 * len(large) + sum(x.requires_grad for x in large) + 2 * (not layer.is_loss)
    source = head.new_empty(moved * head.numel() // 2)
    found["copy"] = measure(source.clone)
    peer = min(ms for name, (ms, _) in found.items() if name not in ("gen-ops", "copy"))
    names = ("gen-ops", "eager", "compile", "liger", "copy")
    cells = [f"{found[n][0]:.3g}, {found[n][1] / 1e6:.0f}" if n in found else "" for n in names]
    return [*cells, *(f"{ms / found['gen-ops'][0]:.2f}" for ms in (peer, found["copy"][0]))]


def count(layer, rows, dtype):
    op, few = layer.generated(), arguments_of(layer, 2, layer.width, dtype, "cpu")
    many = [x.new_empty(rows, *x.shape[1:]) if len(x) == 2 else x.detach() for x in few]
    many = [x.zero_() if x.dtype == torch.int64 else x for x in many]
    many = [x.requires_grad_(like.requires_grad) for x, like in zip(many, few, strict=True)]

    def directions(arguments):
        y = []
        yield lambda: y.append(op(*arguments))
        wanted = [x for x in arguments if x.requires_grad]
        yield lambda: torch.autograd.grad(y, wanted, torch.full_like(y[0], 0.5))

    cells, launches = [], []
    for small, large in zip(directions(few), directions(many), strict=True):
        with gpu.planned() as found:
            large()
        reads, writes = counts.traffic(small, few[0].numel())
        cells.append(f"{len(found)}; {reads:.3g}; {writes:.3g}")
        launches += found
    used, spilled = zip(*map(counts.registers, launches), strict=True)
    return [*cells, str(max(used)), str(sum(spilled))]


@click.command(help=__doc__)
@click.option("--op", "names", multiple=True, type=click.Choice(list(LAYERS)), default=list(LAYERS))
@click.option("--rows", default=8192, help="Tokens in the batch.")
@click.option("--dtype", type=click.Choice(["bfloat16", "float16", "float32"]), default="bfloat16")
@click.option("--count", "counting", is_flag=True, help="Count launches, passes and registers.")
def main(names, rows, dtype, counting):
    os.environ["GEN_OPS_BACKEND"] = "triton"
    if counting:
        click.echo("Launches; most reads of one array; most writes of one.")
        heads = ["Forward", "Backward", "Registers", "Spilled"]
    else:
        place = torch.cuda.get_device_name() if HAS_GPU else "Toy sizes, which say nothing of speed"
        click.echo(f"{place}. Milliseconds, peak MB; then the speed of gen-ops as a ratio.")
        heads = ["gen-ops", "eager", "compile", "Liger", "copy", "To the best peer", "To the copy"]
    click.echo(f"\n| Op | {' | '.join(heads)} |\n{'|---' * (1 + len(heads))}|")
    for name in names:
        cells = (count if counting else race)(LAYERS[name], rows, getattr(torch, dtype))
        click.echo(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
