"""The run time of `torch_ops.py`, from `calls.py` down."""
