// The Python face of a build.
#include "../kmeans.h"
#include "../raw_rows.h"
#include "conversions.h"

namespace nearproof {
namespace {

using Strided = nb::ndarray<uint32_t, nb::ndim<2>, nb::device::cpu>;

ByAssignment by_assignment(const Strided& numbers) {
  return {numbers.data(), int(numbers.shape(1)), numbers.stride(0), numbers.stride(1)};
}

// Calls `use(quantizer)` without the GIL.
auto with_quantizer(nb::handle routing, const std::vector<int>& widths, auto use) {
  const auto levels = levels_of(routing.attr("levels"));
  const Quantizer quantizer{levels, widths, rows_of(attribute<Matrix>(routing, "centroids"))};
  WithoutGil unlocked;
  return use(quantizer);
}

double encode_raw_rows(const RawRows& raw, nb::handle codes, std::vector<int> widths,
                       nb::handle lists, Array<uint8_t> tails, Array<const uint32_t> ids,
                       Strided slots, Array<double> outlier_scores, std::optional<Strided> homes) {
  const nb::object projection = codes.attr("projection"), geometry = projection.attr("geometry");
  const auto number = [](nb::handle of, const char* key) { return nb::cast<double>(of.attr(key)); };
  const Destination to{
      lists_of(lists),
      {tails.data(), int(tails.shape(1)), attribute<bool>(codes, "has_corrections")},
      ids.data(),
      by_assignment(slots),
      homes ? by_assignment(*homes) : ByAssignment{},
      int(kBlockRows * attribute<Array<const uint8_t>>(projection, "coded_axes").shape(0)),
      float(number(projection, "unseen_weight")),
      float(number(geometry, "length_weight")),
      number(projection, "outlier_length"),
      number(geometry, "longest_usual")};
  return with_quantizer(codes.attr("routing"), widths, [&](const Quantizer& quantizer) {
    return raw.encode(quantizer, to, outlier_scores.data());
  });
}

void bind_raw_rows(nb::module_& module) {
  const nb::arg any;
  nb::class_<RawRows>(module, "RawRows")
      .def(
          "__init__",
          [](RawRows* raw, const std::string& kernel, nb::handle projection,
             Array<const uint8_t> rows, const std::string& dtype, int threads) {
            *raw = {&find_kernel(kernel),
                    projection_of(projection),
                    attribute<int>(projection, "head_dim"),
                    rows.data(),
                    element_of(dtype),
                    rows.shape(0),
                    threads};
          },
          nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>())
      .def("project",
           [](const RawRows& raw, Array<float> heads, Array<float> squared_norms) {
             WithoutGil unlocked;
             raw.project(heads.data(), squared_norms.data());
           })
      .def("assign",
           [](const RawRows& raw, nb::handle routing, std::vector<int> widths, Strided lists) {
             with_quantizer(routing, widths, [&](const Quantizer& quantizer) {
               raw.assign(quantizer, by_assignment(lists));
             });
           })
      .def("rank",
           [](const RawRows& raw, nb::handle routing, std::vector<int> widths,
              Array<uint32_t> lists, Array<float> squared_distances) {
             with_quantizer(routing, widths, [&](const Quantizer& quantizer) {
               raw.rank(quantizer, lists.data(), squared_distances.data());
             });
           })
      .def("encode", encode_raw_rows, any, any, any, any, any, any, any, nb::arg().none());
}

void assign_block(const std::string& kernel, nb::handle routing, std::vector<int> widths,
                  Matrix centroids, Matrix rows, Array<uint32_t> lists, int threads) {
  const auto levels = levels_of(routing);
  WithoutGil unlocked;
  const Rows all = rows_of(rows);
  const int each = lists.shape(1);
  Team team(threads);
  team.share(all.count, team.grain(all.count, 256, 1 << 16), [&](size_t begin, size_t end, int) {
    assign(find_kernel(kernel), levels, widths, rows_of(centroids),
           {all[begin], end - begin, all.stride}, each, lists.data() + begin * each);
  });
}

void encode_block(const std::string& kernel, nb::handle lists, Matrix centroids, Matrix rows,
                  Array<const float> score_offsets, Array<const uint32_t> ids,
                  Array<const uint32_t> slots, const std::string& geometry,
                  std::optional<Array<float>> decoded) {
  const Lists into = lists_of(lists);
  WithoutGil unlocked;
  encode(find_kernel(kernel), into, rows_of(centroids), rows_of(rows), score_offsets.data(),
         ids.data(), slots.data(), find_geometry(geometry), decoded ? decoded->data() : nullptr);
}

Members members_of(const Array<uint32_t>& starts, const Array<uint32_t>& rows) {
  return {{starts.data(), starts.size()}, rows.data()};
}

void bind_kmeans(nb::module_& module) {
  module.def("sort_by_list", [](Array<const uint32_t> lists, Array<uint32_t> starts,
                                Array<uint32_t> members, int threads) {
    WithoutGil unlocked;
    Team team(threads);
    sort_by_list({lists.data(), lists.size()}, members_of(starts, members), team);
  });
  module.def("average_members", [](Matrix rows, Array<uint32_t> starts, Array<uint32_t> members,
                                   Array<float> centroids, int threads) {
    WithoutGil unlocked;
    Team team(threads);
    average_members(rows_of(rows), int(centroids.shape(1)), members_of(starts, members),
                    centroids.data(), team);
  });
  module.def("order_by_locality", [](const std::string& kernel, Matrix points, size_t unordered,
                                     Array<uint32_t> order, int threads) {
    WithoutGil unlocked;
    Team team(threads);
    order_by_locality(find_kernel(kernel), rows_of(points), int(points.shape(1)), unordered,
                      order.data(), team);
  });
}

}  // namespace

void bind_build(nb::module_& module) {
  const nb::arg any;
  module.def("assign", assign_block);
  module.def("encode", encode_block, any, any, any, any, any, any, any, any, nb::arg().none());
  module.def("decode", [](nb::handle lists, Array<float> residuals) {
    decode(lists_of(lists), residuals.shape(0), residuals.data());
  });
  module.def("claim_slots",
             [](Array<const int64_t> starts, Array<uint32_t> sizes, Array<uint32_t> lists) {
               WithoutGil unlocked;
               claim_slots(starts.data(), sizes.data(), {lists.data(), lists.size()});
             });
  module.def("encode_axes", [](const std::string& kernel, Matrix axes, Array<uint8_t> blocks) {
    encode_axes(find_kernel(kernel), rows_of(axes), int(axes.shape(1)), blocks.data());
  });
  bind_kmeans(module);
  bind_raw_rows(module);
}

}  // namespace nearproof
