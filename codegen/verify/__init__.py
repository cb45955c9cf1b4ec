"""Judge a form at points, against a reference, and name the ranges where it fails."""
