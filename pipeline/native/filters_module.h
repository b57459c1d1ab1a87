#pragma once

#include <nanobind/nanobind.h>

namespace nearproof {

void bind_filters(nanobind::module_& module);

}  // namespace nearproof
