"""`gen-ops verify`: look for holes in the kernels that ship, at points that no search has seen."""
