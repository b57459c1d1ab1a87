#pragma once

#include <nanobind/nanobind.h>

void bind_edits(nanobind::module_& module);
