"""The run time of `numpy_ops.py`, `torch_ops.py` and `jax_ops.py`, each of which holds a copy.

The copied modules share one namespace with a user's ops. So their top-level names are unique and
start with an underscore, and they need only the standard library and their own array library.
"""
