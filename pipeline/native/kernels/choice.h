// What this CPU can run, and how fast it ticks.
#pragma once

#include <string>
#include <vector>

#include "kernel.h"

namespace nearproof {

// Their names, slowest first.
std::vector<std::string> supported_kernels();

// Throws std::invalid_argument unless `name` is among them.
const Kernel& find_kernel(const std::string& name);

// Measured on this core, now: a virtual machine does not tell its boost clock.
double clock_hz();

}  // namespace nearproof
