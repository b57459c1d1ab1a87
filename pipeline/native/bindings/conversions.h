// The engine's structs from Python's objects. nearproof.index has checked their shapes.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../build.h"
#include "../geometry.h"
#include "../kernels/choice.h"
#include "gil.h"

namespace nearproof {

namespace nb = nanobind;

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Matrix = nb::ndarray<const float, nb::ndim<2>, nb::device::cpu>;

// The engine's structs point into arrays, so conversions, which make copies, are refused.
template <class T>
T attribute(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name), /*convert=*/false);
}

inline Rows rows_of(const Matrix& matrix) {
  if (matrix.size() > 1 && matrix.stride(1) != 1)
    throw std::invalid_argument("rows must be contiguous");
  return {matrix.data(), matrix.shape(0), size_t(matrix.stride(0))};
}

inline Lists lists_of(nb::handle lists) {
  const auto sizes = attribute<Array<const uint32_t>>(lists, "sizes");
  return {attribute<Array<uint8_t>>(lists, "blocks").data(),
          attribute<Array<const int64_t>>(lists, "starts").data(), sizes.data(),
          uint32_t(sizes.size()), attribute<int>(lists, "dim")};
}

inline std::vector<Lists> levels_of(nb::handle levels) {
  std::vector<Lists> converted;
  for (nb::handle level : levels) converted.push_back(lists_of(level));
  return converted;
}

using Wide = std::optional<Array<const double>>;

inline Batch batch_of(const Array<const float>& queries, const Wide& wide) {
  return {queries.data(), wide ? wide->data() : nullptr};
}

inline Element element_of(const std::string& dtype) {
  if (dtype == "float32") return Element::kFloat32;
  if (dtype == "float64") return Element::kFloat64;
  if (dtype == "float16") return Element::kFloat16;
  return dtype == "int8" ? Element::kInt8 : Element::kUint8;
}

inline Projection projection_of(nb::handle projection) {
  const auto mean = attribute<Array<const float>>(projection, "mean");
  return {attribute<int>(projection, "dim"),
          int(mean.size()),
          float(attribute<double>(projection, "radius")),
          mean.data(),
          attribute<Array<const uint8_t>>(projection, "coded_axes").data(),
          attribute<bool>(projection, "normalises"),
          &find_geometry(attribute<std::string>(projection.attr("geometry"), "name"))};
}

inline std::span<const uint32_t> ids_of(nb::handle object, const char* name) {
  const auto ids = attribute<Array<const uint32_t>>(object, name);
  return {ids.data(), ids.size()};
}

}  // namespace nearproof
