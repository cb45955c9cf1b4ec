// Prints each registered op's value and gradients, with every input near the given number.
#include <cstdio>
#include <cstdlib>

#include "registry.h"

static void print(const char* label, const registry::Numbers& numbers) {
    std::printf("  %s:", label);
    for (double number : numbers) std::printf(" %.17g", number);
    std::printf("\n");
}

int main(int argc, char** argv) {
    const double x = argc > 1 ? std::atof(argv[1]) : 2.0, y_grad = 0.5;
    for (const auto& [name, op] : registry::ops()) {
        registry::Numbers variables, heads;
        for (size_t i = 0; i < op.inputs; ++i) {
            variables.push_back(x + i);
            heads.push_back(0.6 - i);
        }
        variables.insert(variables.end(), op.defaults.begin(), op.defaults.end());
        std::printf("%s\n", name.c_str());
        print("forward", {op.forward(variables)});
        print("backward", op.backward(y_grad, variables));
        print("backward_by_y_grad", {op.backward_by_y_grad(heads, variables)});
        print("backward_by_inputs", op.backward_by_inputs(heads, y_grad, variables));
    }
}
