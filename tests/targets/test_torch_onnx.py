"""An exported ONNX graph keeps the stable forms, as onnxruntime computes them."""

import pytest

torch = pytest.importorskip("torch")
onnxruntime = pytest.importorskip("onnxruntime")
from gen_ops.ops import torch_ops as ops  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = torch.tensor([[-20.0, -6.0, 1e-5, 100.0], [-1.0, 0.0, 0.3, 9.0]])
LABEL = torch.tensor([3, 0])


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def check(function, path, **options):
    torch.onnx.export(Model(function).eval(), (torch.ones_like(X),), path, verbose=False, **options)
    session = onnxruntime.InferenceSession(path)
    found = session.run(None, {session.get_inputs()[0].name: X.numpy()})
    torch.testing.assert_close(list(map(torch.tensor, found)), function(X), rtol=2e-5, atol=1e-37)


@pytest.mark.parametrize("dynamo", [True, False])
def test_elementwise_ops_keep_their_tails(tmp_path, dynamo):
    def function(x):
        return [ops.log_ndtr(x), ops.softplus(x, beta=1.5), ops.gelu(x)]

    check(function, tmp_path / "model.onnx", dynamo=dynamo)


def test_row_wise_ops(tmp_path):
    def function(x):
        return [ops.softmax_cross_entropy(x, LABEL), ops.rms_norm(x, 2.0, dim=0)]

    check(function, tmp_path / "model.onnx", dynamo=True)
    with pytest.raises(torch.onnx.errors.UnsupportedOperatorError, match="gen_ops::"):
        check(function, tmp_path / "model.onnx", dynamo=False)
