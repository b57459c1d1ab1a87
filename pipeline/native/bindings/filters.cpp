// The Python face of filtered search.
#include "../flat.h"
#include "../tagged_search.h"
#include "conversions.h"

namespace nearproof {
namespace {

using Bits = std::optional<Array<const uint64_t>>;

Numbers numbers_of(const Array<const uint32_t>& array) { return {array.data(), array.size()}; }

template <class T>
Array<const T> array_of(nb::handle object, const char* name) {
  return attribute<Array<const T>>(object, name);
}

// What Python makes at its first use may be made twice by two threads, so a search keeps its own.
TaggedRows tagged_rows_of(nb::handle tags, const Bits& admitted, nb::list kept) {
  const nb::object rows = tags.attr("rows");
  TaggedRows tagged{{},
                    admitted ? admitted->data() : nullptr,
                    numbers_of(array_of<uint32_t>(rows, "base")),
                    numbers_of(array_of<uint32_t>(rows, "keys")),
                    numbers_of(array_of<uint32_t>(rows, "values"))};
  for (nb::handle segment : tags.attr("segments")) kept.append(segment.attr("postings"));
  for (nb::handle postings : kept) tagged.segments.push_back(nb::cast<const Postings*>(postings));
  return tagged;
}

auto matching_rows(nb::handle tags, Bits admitted, Array<const uint32_t> names) {
  const nb::list kept;
  const TaggedRows tagged = tagged_rows_of(tags, admitted, kept);
  auto rows = std::make_unique<std::vector<uint32_t>>();
  {
    WithoutGil unlocked;
    Matches matches;
    matches.find(tagged, numbers_of(names));
    for (size_t number = 0; number < matches.size(); ++number) {
      const Matches::Run& run = matches.sifted(number);
      for (uint32_t at = 0; at < run.count; ++at)
        rows->push_back(tagged.row_of(matches.first_entry(run.segment) + run.positions[at]));
    }
  }
  const nb::capsule owner(
      rows.get(), [](void* held) noexcept { delete static_cast<std::vector<uint32_t>*>(held); });
  auto& held = *rows.release();
  return nb::ndarray<nb::numpy, uint32_t>(held.data(), {held.size()}, owner);
}

Work search_rows(const Model& model, Array<const uint32_t> rows, Array<const float> queries,
                 Wide wide, Array<float> distances, Array<int64_t> ids, int threads) {
  const Answers answers{distances.data(), ids.data(), int(ids.shape(1))};
  const size_t count = queries.shape(0), dim = model.projection.dim;
  WithoutGil unlocked;
  Team team(int(std::clamp<size_t>(count / 16, 1, threads)));
  Work work;
  std::fill_n(ids.data(), ids.size(), kNoAnswer);
  FlatScan().run(model, {rows.size(), rows.data(), false}, batch_of(queries, wide), count, answers,
                 team);
  for (size_t query = 0; query < count; ++query) {
    const float length = length_of(*model.kernel, queries.data() + query * dim, dim);
    finish_answers(model, length, answers.from(query));
    work.note_length(length);
  }
  return work;
}

Work search_by_tags(const Model& model, nb::handle tags, Bits admitted, nb::handle settings,
                    Array<const int64_t> starts, Array<const uint32_t> names,
                    Array<const float> queries, Wide wide, Array<float> distances,
                    Array<int64_t> ids, int threads, size_t working_bytes) {
  const nb::list kept;
  const TaggedRows tagged = tagged_rows_of(tags, admitted, kept);
  const nb::object cells = tags.attr("cells"), own_coder = cells.attr("coder");
  const Cells& coder = nb::cast<const Cells&>(own_coder);
  const auto bias = array_of<float>(cells, "bias");
  const TaggedPlan plan{bias.data(),
                        nb::cast<float>(settings.attr("standard_errors")),
                        nb::cast<int>(settings.attr("witnesses")),
                        nb::cast<float>(settings.attr("replaced_share")),
                        nb::cast<int>(settings.attr("crowd")),
                        nb::cast<int>(settings.attr("shortlist"))};
  WithoutGil unlocked;
  return search_tagged(model, coder, tagged, plan, batch_of(queries, wide),
                       {starts.data(), names.data()}, queries.shape(0),
                       {distances.data(), ids.data(), int(ids.shape(1))}, threads, working_bytes);
}

}  // namespace

void bind_filters(nb::module_& module) {
  const nb::arg any;
  const auto in_place = nb::arg().noconvert();
  const auto optional = nb::arg().none();
  nb::class_<Model>(module, "Model");
  nb::class_<Cells>(module, "Cells")
      .def("__init__",
           [](Cells* cells, const std::string& metric, int dim, Array<const float> mean,
              Array<const float> centroids) {
             const Metric by = metric == "l2"   ? Metric::kL2
                               : metric == "ip" ? Metric::kDot
                                                : Metric::kCosine;
             new (cells) Cells(by, dim, mean.data(), centroids.data(), centroids.shape(0));
           })
      .def("assign",
           [](const Cells& cells, const std::string& kernel, Array<const float> rows,
              Array<float> centred, Array<uint32_t> nearest, Array<float> squared_distances) {
             WithoutGil unlocked;
             cells.assign(find_kernel(kernel), rows.data(), rows.shape(0), centred.data(),
                          nearest.data(), squared_distances.data());
           })
      .def("encode", [](const Cells& cells, const std::string& kernel, Array<const float> centred,
                        Array<const uint32_t> chosen, Array<uint8_t> codes, Array<float> footers) {
        WithoutGil unlocked;
        cells.encode(find_kernel(kernel), centred.data(), chosen.data(), chosen.size(),
                     codes.data(), reinterpret_cast<RowFooter*>(footers.data()));
      });

  // The segment in Python keeps its arrays alive.
  nb::class_<Postings>(module, "Postings")
      .def("__init__",
           [](Postings* postings, nb::handle segment) {
             new (postings) Postings(numbers_of(array_of<uint32_t>(segment, "names")),
                                     array_of<int64_t>(segment, "starts").data(),
                                     numbers_of(array_of<uint32_t>(segment, "positions")),
                                     numbers_of(array_of<uint32_t>(segment, "cell_starts")));
             postings->codes = array_of<uint8_t>(segment, "codes").data();
             postings->footers =
                 reinterpret_cast<const RowFooter*>(array_of<float>(segment, "footers").data());
           })
      .def_prop_ro("nbytes", &Postings::nbytes);

  module.def("matching_rows", matching_rows, any, optional, any);
  module.def("search_rows", search_rows, any, any, any, optional, in_place, in_place, any);
  module.def("search_by_tags", search_by_tags, any, any, optional, any, any, any, any, optional,
             in_place, in_place, any, any);
}

}  // namespace nearproof
