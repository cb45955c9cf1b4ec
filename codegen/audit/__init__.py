"""Hold someone's implementation of an op, and its gradients, against the op's formula."""
