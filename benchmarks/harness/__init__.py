"""What `speed.py` and `bindings.py` share: cells, contenders, timing and reporting."""
