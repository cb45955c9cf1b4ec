"""What real layers need of every target: an ignored label, and several axes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

X = np.random.default_rng(0).normal(size=(3, 4, 2, 5))


def test_a_label_matters_only_where_the_formula_selects_it(target):
    z = np.array([[0.0, 0.0], [np.nan, np.inf], [1.0, 1.0]])
    loss, z_grad = target("ignoring", [z], [1, -100, 0])
    assert_allclose(loss, [np.log(2), 0, np.log(2)])
    assert_allclose(z_grad, [[0.5, -0.5], [0, 0], [-0.5, 0.5]])
    with pytest.raises(IndexError, match="label = -100 is out of range"):
        target("ignoring", [z], [1, -100, 0], ignore_index=-1)


@pytest.mark.parametrize("axis", [(1, 2), (-1, 1), (0, 1, 2, 3), (2,)])
def test_several_axes_make_one_row(target, axis):
    weight = X[0, :, :1, :1]
    centred = X - X.mean(axis, keepdims=True)
    normal = centred / np.sqrt(X.var(axis, keepdims=True) + 1e-5)
    y, _, weight_grad, _ = target("layer_norm", [X, weight, 0.5], axis=axis, head=X)
    assert_allclose(y, normal * weight + 0.5)
    assert_allclose(weight_grad.ravel(), (normal * X).sum((0, 2, 3)))
    total, x_grad = target("logsumexp", [X], axis=axis)
    assert_allclose(total, np.log(np.exp(X).sum(axis)))
    assert_allclose(x_grad, np.exp(X) / np.exp(X).sum(axis, keepdims=True))


def test_dim_is_another_name_for_axis(rows):
    torch = pytest.importorskip("torch")
    softmax, x = __import__(f"{rows.__name__}.torch_ops").torch_ops.softmax, torch.tensor(X)
    torch.testing.assert_close(softmax(x, dim=1), x.softmax(1))
    with pytest.raises(TypeError, match="give only one"):
        softmax(x, axis=0, dim=1)
    with pytest.raises(ValueError, match="names an axis twice"):
        softmax(x, dim=(1, -3))
