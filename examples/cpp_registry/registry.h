// A small operator registry, of the kind that a C++ framework has. Nothing here is generated.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace registry {

using Numbers = std::vector<double>;

// `variables` are an op's inputs, data and params. A gradient is returned for each input.
struct Op {
    size_t inputs;
    Numbers defaults;  // of the params
    double (*forward)(const Numbers& variables);
    Numbers (*backward)(double y_grad, const Numbers& variables);
    // The backward op's own two gradients, given `heads`, the gradients of its results.
    double (*backward_by_y_grad)(const Numbers& heads, const Numbers& variables);
    Numbers (*backward_by_inputs)(const Numbers& heads, double y_grad, const Numbers& variables);
};

inline std::map<std::string, Op>& ops() {
    static std::map<std::string, Op> table;
    return table;
}

struct Registration {
    Registration(const std::string& name, const Op& op) { ops().emplace(name, op); }
};

}  // namespace registry
