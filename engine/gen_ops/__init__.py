"""Gradients of every order for ops generated from their formulas."""
