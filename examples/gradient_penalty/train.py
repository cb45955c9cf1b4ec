"""Train a PyTorch network with a generated activation, under a penalty on its input gradient.

The penalty's weight gradients need the activation's second derivatives, mixed ones included. Each
step compares them with those of the same formula typed in plain torch.

Run `gen-ops` in this folder first: it writes the package `generated` from `ops.toml`.
"""

import torch
from torch import nn

from generated import torch_ops

PENALTY = 0.01


def typed_snake(x, alpha):
    return x + torch.sin(alpha * x) ** 2 / alpha


class Network(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(1, width), nn.Linear(width, width)])
        self.alphas = nn.Parameter(torch.ones(len(self.layers), width))
        self.output = nn.Linear(width, 1)

    def forward(self, x, activation):
        for layer, alpha in zip(self.layers, self.alphas, strict=True):
            x = activation(layer(x), alpha)
        return self.output(x)


def loss(network, activation, x, y):
    prediction = network(x, activation)
    (x_grad,) = torch.autograd.grad(prediction.sum(), x, create_graph=True)
    return (prediction - y).square().mean() + PENALTY * x_grad.square().mean()


def main():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    x = torch.linspace(-3, 3, 128)[:, None].requires_grad_()
    y = torch.sin(2 * x.detach()) + 0.1 * torch.randn_like(x)
    network = Network()
    weights = list(network.parameters())
    optimizer = torch.optim.Adam(weights, lr=0.02)
    losses, differences = [], []
    for _ in range(150):
        optimizer.zero_grad()
        total = loss(network, torch_ops.snake, x, y)
        total.backward(inputs=weights)
        plain = torch.autograd.grad(loss(network, typed_snake, x, y), weights)
        differences += [(w.grad - g).abs().max() for w, g in zip(weights, plain, strict=True)]
        losses.append(total.item())
        optimizer.step()
    print(f"first loss: {losses[0]:.4f}")
    print(f"last loss: {losses[-1]:.4f}")
    print(f"largest difference from plain torch: {torch.stack(differences).max():.1e}")


if __name__ == "__main__":
    main()
