"""From forms to straight-line programs, grouped into the kernels that targets print."""
