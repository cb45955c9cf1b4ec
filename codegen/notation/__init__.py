"""Formulas for people to read: tidied, summarised, and typeset as LaTeX or MathML."""
