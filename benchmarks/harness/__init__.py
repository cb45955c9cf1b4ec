"""What the benchmarks share: cells, contenders, timing and reporting."""
