"""Sizes past which a file is refused at once, where generating would only run out of time."""

MAX_FILE_BYTES = 2_000_000
MAX_OPS = 2_000
MAX_INPUTS = 8
MAX_VARIABLES = 32  # a NumPy ufunc has 64 operands, head gradients and results included
MAX_SIDE = 4  # of a vector or a matrix
MAX_INPUT_ENTRIES = 32
MAX_OTHER_ENTRIES = 64  # of the data, and of the results
MAX_ORDER = 6
MAX_NAME_BYTES = 200  # an op's name is also a file's
MAX_FORMULA_CHARACTERS = 10_000
MAX_NESTING = 100
MAX_INLINED_STEPS = 20_000
MAX_CONSTANT_BITS = 14_000  # Python refuses to print an integer of over 4,300 digits
