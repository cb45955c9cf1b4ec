"""`python -m gen_ops.codegen` is `gen-ops`."""

from .cli import main

if __name__ == "__main__":
    main()
