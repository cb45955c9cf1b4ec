/* What the C file of an op with small fixed shapes gives to the run time. Stored packages keep a
   copy of this file, so a change of layout needs a new version in GEN_OPS_SHAPED_KERNEL. */
#ifndef GEN_OPS_SHAPED_H
#define GEN_OPS_SHAPED_H

/* A kernel works on a tile of elements, with each entry of an operand in a line of this length. */
#define GEN_OPS_LINE_BYTES 256

typedef struct {
    int item_size; /* 4 for float, 8 for double */
    int cost;      /* of one element, in multiplications */
    void (*tile)(const void *operands, void *results);
} gen_ops_shaped_kernel;

/* The exported pair of kernels: float32, then float64. */
#define GEN_OPS_SHAPED_KERNEL(name) const gen_ops_shaped_kernel gen_ops_shaped_v1_##name[2]

#endif
