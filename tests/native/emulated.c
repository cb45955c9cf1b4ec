/* Serves a library's kernels to a process of another architecture. A request is a line of
   "symbol dtype count", then the two arguments. The reply is the result. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime.h"

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    char symbol[200];
    int dtype;
    ptrdiff_t count;
    gen_ops_set_threads(2);
    while (library && scanf("%199s %d %td", symbol, &dtype, &count) == 3 && getchar() == '\n') {
        const gen_ops_kernel *kernel = (gen_ops_kernel *)dlsym(library, symbol) + dtype;
        const ptrdiff_t size = kernel->item_size, steps[] = {size, size, size};
        char *x = malloc(3 * count * size), *operands[] = {x, x + count * size, x + 2 * count * size};
        if (fread(x, size, 2 * count, stdin) != 2 * (size_t)count) return 1;
        gen_ops_run(kernel, 0, count, operands, steps);
        fwrite(operands[2], size, count, stdout);
        fflush(stdout);
        free(x);
    }
    return !library;
}
