#include <nanobind/nanobind.h>

NB_MODULE(_native, module) { module.doc() = "The hot loops of nearproof.Index."; }
