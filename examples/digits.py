"""Classify scikit-learn's digits with a network trained under a gradient penalty.

The penalty is the squared gradient of the loss by the pixels, so each step is a double backward.
"""

import numpy as np
from gen_ops import Tensor, autograd, ops
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HIDDEN, BATCH, EPOCHS = 128, 64, 25
RATE, MOMENTUM, PENALTY = 0.05, 0.9, 0.03


def scores(weights, images):
    w1, b1, w2, b2 = weights
    return ops.mish(images @ w1 + b1) @ w2 + b2


def cross_entropy(z, labels):
    z = z - z.max(axis=1, keepdims=True).detach()
    return np.log(np.exp(z).sum(axis=1)) - z[np.arange(len(labels)), labels]


def loss_and_penalty(weights, images, labels):
    images = Tensor(images)
    images.attach_grad()
    with autograd.record():
        losses = cross_entropy(scores(weights, images), labels)
        [images_grad] = autograd.grad(losses, images, create_graph=True)
        return losses.mean(), (images_grad**2).sum(axis=1).mean()


def train(images, labels, penalty_weight):
    rng = np.random.default_rng(0)
    shapes = [(64, HIDDEN), (HIDDEN,), (HIDDEN, 10), (10,)]
    weights = [Tensor(rng.normal(0, 0.1, shape), images.dtype) for shape in shapes]
    velocities = [np.zeros(shape, images.dtype) for shape in shapes]
    for weight in weights:
        weight.attach_grad()
    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH):
            with autograd.record():
                loss, penalty = loss_and_penalty(weights, images[batch], labels[batch])
                objective = loss + penalty_weight * penalty
            objective.backward()
            for weight, velocity in zip(weights, velocities, strict=True):
                velocity[...] = MOMENTUM * velocity + weight.grad.numpy()
                weight -= RATE * velocity
    return weights


def main():
    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.25, random_state=0
    )
    for name, penalty_weight in ("plain", 0.0), ("penalised", PENALTY):
        weights = train(train_images, train_labels, penalty_weight)
        accuracy = np.mean(np.argmax(scores(weights, test_images), axis=1) == test_labels)
        _, penalty = loss_and_penalty(weights, test_images, test_labels)
        print(f"{name} held-out accuracy: {accuracy:.4f}")
        print(f"{name} squared input gradient: {penalty:.4f}")


if __name__ == "__main__":
    main()
