"""Formulas as graphs, shared by the generator and the run time. Imports no SymPy."""
