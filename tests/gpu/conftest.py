import pytest


@pytest.fixture
def ops(monkeypatch, tmp_path):
    """The standard `torch_ops`, which fail unless each call reaches a Triton kernel."""
    pytest.importorskip("gen_ops.gpu")
    from gen_ops.ops import torch_ops

    def refuse(*arguments):
        raise AssertionError("the call did not reach a Triton kernel")

    monkeypatch.setenv("GEN_OPS_BACKEND", "triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch_ops, "_library", refuse)
    monkeypatch.setattr(torch_ops, "_filled_in_torch", refuse)
    return torch_ops


@pytest.fixture
def device(monkeypatch):
    """A GPU, or else the interpreter. Tiles are small, so that small calls have several."""
    torch, launch = map(pytest.importorskip, ("torch", "gen_ops.gpu.launch"))
    for name in ("GPU", "INTERPRETER"):
        monkeypatch.setattr(launch, name, launch.Limits(tile=32, row=64, block=32))
    return "cuda" if torch.cuda.is_available() else "cpu"
