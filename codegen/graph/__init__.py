"""Identities on a formula's graph: the steps that a machine runs, and the shifts of a row."""
