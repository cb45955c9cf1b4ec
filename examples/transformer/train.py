"""Train a small transformer to sort digits, with generated layers and again with PyTorch's own.

Both models are compiled and checkpointed, in float32 and then under bfloat16 autocast. Last, the
first model is exported, and the exported graph's gradients are compared with its own.

Run `gen-ops` in this folder first: it writes the package `generated` from `ops.toml`.
"""

import argparse
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from generated import torch_ops

DIGITS, LENGTH, WIDTH, HEADS, BATCH = 10, 6, 32, 2, 32
PLAIN = SimpleNamespace(
    rms_norm=lambda x, weight: functional.rms_norm(x, weight.shape, weight, eps=1e-6),
    swiglu=lambda a, b: functional.silu(a) * b,
    cross_entropy=lambda z, label: functional.cross_entropy(z.mT, label, reduction="none"),
)


class Block(nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops, self.scales = ops, nn.Parameter(torch.ones(2, WIDTH))
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        qkv = self.qkv(self.ops.rms_norm(x, self.scales[0])).unflatten(-1, (3, HEADS, -1))
        heads = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        gate, value = self.up(self.ops.rms_norm(x, self.scales[1])).chunk(2, -1)
        return x + self.down(self.ops.swiglu(gate, value))


class Transformer(nn.Module):
    def __init__(self, ops, depth):
        super().__init__()
        self.ops, self.scale = ops, nn.Parameter(torch.ones(WIDTH))
        self.embed, self.output = nn.Embedding(DIGITS, WIDTH), nn.Linear(WIDTH, DIGITS)
        self.places = nn.Parameter(torch.randn(2 * LENGTH - 1, WIDTH))
        self.blocks = nn.ModuleList(Block(ops) for _ in range(depth))

    def forward(self, tokens, labels):
        x = self.embed(tokens) + self.places
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.training else block(x)
        logits = self.output(self.ops.rms_norm(x, self.scale))
        return self.ops.cross_entropy(logits, labels).sum() / (BATCH * LENGTH)


def batch():
    """Some digits, and then the same ones in order. Only those count in the loss."""
    digits = torch.randint(DIGITS, (BATCH, LENGTH))
    text = torch.cat([digits, digits.sort().values], 1)
    return text[:, :-1], text[:, 1:].masked_fill(torch.arange(2 * LENGTH - 1) < LENGTH - 1, -100)


def train(ops, dtype, options):
    torch.manual_seed(0)
    model = Transformer(ops, options.depth)
    compiled = torch.compile(model, fullgraph=True, backend=options.backend)
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=3e-3), []
    for _ in range(options.steps):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = compiled(*batch())
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return model, torch.stack(losses)


def exported_gap(model):
    """The largest difference between the gradients of the model and of its exported graph."""
    exported, arguments = torch.export.export(model.eval(), batch()).module(), batch()
    names = dict(model.named_parameters())
    ours, theirs = (
        torch.autograd.grad(each(*arguments), [each.get_parameter(name) for name in names])
        for each in (model, exported)
    )
    return max((a - b).abs().max() for a, b in zip(ours, theirs, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--backend", default="inductor", help="of torch.compile")
    options = parser.parse_args()
    for dtype in (torch.float32, torch.bfloat16):
        (model, ours), (_, plain) = (train(ops, dtype, options) for ops in (torch_ops, PLAIN))
        print(f"{dtype}, first loss: {ours[0]:.4f}")
        print(f"{dtype}, last loss: {ours[-1]:.4f}")
        print(f"{dtype}, largest gap from plain PyTorch's loss: {(ours - plain).abs().max():.1e}")
    print(f"largest gap in the exported graph's gradients: {exported_gap(model):.1e}")


if __name__ == "__main__":
    main()
