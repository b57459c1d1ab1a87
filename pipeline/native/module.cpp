// The Python face of the engine. Shapes are checked by nearproof.index, its only caller.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "build.h"
#include "edits_module.h"
#include "filters_module.h"
#include "geometry.h"
#include "gil.h"
#include "join.h"
#include "kernels/choice.h"
#include "kmeans.h"
#include "raw_rows.h"
#include "search.h"
#include "timed_phases.h"

namespace nb = nanobind;
using namespace nearproof;

namespace {

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Matrix = nb::ndarray<const float, nb::ndim<2>, nb::device::cpu>;

// The engine's structs point into arrays, so conversions, which make copies, are refused.
template <class T>
T attribute(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name), /*convert=*/false);
}

Rows rows_of(const Matrix& matrix) {
  if (matrix.size() > 1 && matrix.stride(1) != 1)
    throw std::invalid_argument("rows must be contiguous");
  return {matrix.data(), matrix.shape(0), size_t(matrix.stride(0))};
}

Lists lists_of(nb::handle lists) {
  const auto sizes = attribute<Array<const uint32_t>>(lists, "sizes");
  return {attribute<Array<uint8_t>>(lists, "blocks").data(),
          attribute<Array<const int64_t>>(lists, "starts").data(), sizes.data(),
          uint32_t(sizes.size()), attribute<int>(lists, "dim")};
}

std::vector<Lists> levels_of(nb::handle levels) {
  std::vector<Lists> converted;
  for (nb::handle level : levels) converted.push_back(lists_of(level));
  return converted;
}

Tails tails_of(const Array<uint8_t>& tails) { return {tails.data(), int(tails.shape(1))}; }

Plan plan_of(nb::handle plan) {
  const auto number = [&](const char* name) { return float(nb::cast<double>(plan.attr(name))); };
  return {{attribute<int>(plan, "groups"), attribute<int>(plan, "nprobe")},
          number("probe_radius"),
          number("margin"),
          attribute<int>(plan, "max_shortlist"),
          attribute<bool>(plan, "refine"),
          number("rerank_margin"),
          attribute<bool>(plan, "exact")};
}

using Wide = std::optional<Array<const double>>;

Batch batch_of(const Array<const float>& queries, const Wide& wide) {
  return {queries.data(), wide ? wide->data() : nullptr};
}

Element element_of(const std::string& dtype) {
  if (dtype == "float32") return Element::kFloat32;
  if (dtype == "float64") return Element::kFloat64;
  if (dtype == "float16") return Element::kFloat16;
  return dtype == "int8" ? Element::kInt8 : Element::kUint8;
}

Projection projection_of(nb::handle projection) {
  const auto mean = attribute<Array<const float>>(projection, "mean");
  return {attribute<int>(projection, "dim"),
          int(mean.size()),
          float(attribute<double>(projection, "radius")),
          mean.data(),
          attribute<Array<const uint8_t>>(projection, "coded_axes").data(),
          attribute<bool>(projection, "normalises"),
          &find_geometry(attribute<std::string>(projection.attr("geometry"), "name"))};
}

std::span<const uint32_t> ids_of(nb::handle object, const char* name) {
  const auto ids = attribute<Array<const uint32_t>>(object, name);
  return {ids.data(), ids.size()};
}

Model model_of(const std::string& kernel, nb::handle codes) {
  const nb::object copies = codes.attr("equal_rows");
  Model model;
  model.kernel = &find_kernel(kernel);
  model.projection = projection_of(codes.attr("projection"));
  model.assignments = attribute<int>(codes, "assignments");
  model.routing = levels_of(codes.attr("search_levels"));
  model.spreads = attribute<Array<const float>>(codes.attr("routing"), "spreads").data();
  const auto list_bias = attribute<Array<const float>>(codes.attr("routing"), "list_bias");
  model.list_bias = list_bias.size() ? list_bias.data() : nullptr;
  model.lists = lists_of(codes.attr("lists"));
  model.tails = tails_of(attribute<Array<uint8_t>>(codes, "tails"));
  model.tails.are_corrections = attribute<bool>(codes, "has_corrections");
  model.rows = attribute<size_t>(codes, "rows");
  model.longest = float(attribute<double>(codes, "longest"));
  model.copies = {ids_of(copies, "firsts"),
                  attribute<Array<const int64_t>>(copies, "starts").data(),
                  ids_of(copies, "ids").data()};
  model.exact_rows = ids_of(codes, "exact_rows");
  const nb::object own_ids = codes.attr("ids").attr("own");
  model.ids = own_ids.is_none() ? nullptr : nb::cast<Array<const int64_t>>(own_ids, false).data();
  return model;
}

// A model with the arrays that it points into, and the working memory of its searches.
class Engine {
 public:
  Engine(const std::string& kernel, nb::object codes)
      : codes_(codes), model_(model_of(kernel, codes)) {}

  const Model& model() const { return model_; }

  void use_memory(Array<const uint8_t> rows, const std::string& dtype) {
    originals_ = rows;
    model_.originals = {rows.data(), -1, 0, rows.shape(1), element_of(dtype)};
  }

  void use_file(int file, size_t offset_bytes, size_t stride_bytes, const std::string& dtype,
                Array<const uint32_t> file_rows) {
    file_rows_ = file_rows;
    model_.originals = {nullptr, file, offset_bytes, stride_bytes, element_of(dtype)};
    model_.originals.file_rows = {file_rows.data(), file_rows.size()};
  }

  Work search(Array<const float> queries, nb::handle settings, Array<float> distances,
              Array<int64_t> ids, Array<float> centroid_distances, int threads,
              size_t working_bytes, Wide wide) {
    // Plans are frozen, and reading one is a good part of a single query's time.
    if (!settings.is(last_settings_)) {
      last_plan_ = plan_of(settings);
      last_settings_ = nb::borrow(settings);
    }
    const Plan plan = last_plan_;
    const Answers answers{distances.data(), ids.data(), int(ids.shape(1)),
                          centroid_distances.data()};
    WithoutGil unlocked;
    // A caller who finds the working memory in use brings their own.
    std::unique_lock lock(mutex_, std::try_to_lock);
    Search own;
    return (lock ? search_ : own)
        .run(model_, plan, batch_of(queries, wide), queries.shape(0), answers, threads,
             working_bytes);
  }

  Work search_flat(Array<const float> queries, Array<float> distances, Array<int64_t> ids,
                   int threads, size_t working_bytes, Wide wide) const {
    if (!model_.originals.available()) throw std::logic_error("exact search needs the originals");
    const Answers answers{distances.data(), ids.data(), int(ids.shape(1))};
    WithoutGil unlocked;
    return Search().run_flat(model_, batch_of(queries, wide), queries.shape(0), answers, threads,
                             working_bytes);
  }

 private:
  nb::object codes_;
  Array<const uint8_t> originals_;
  Array<const uint32_t> file_rows_;
  Model model_;
  nb::object last_settings_;
  Plan last_plan_;
  std::mutex mutex_;
  Search search_;
};

// The rows whose graph is wanted, in memory or mapped.
struct GraphSource {
  using Bytes = nb::ndarray<const uint8_t, nb::ndim<2>, nb::device::cpu>;

  GraphSource(const std::string& kernel, nb::object projection, Bytes rows,
              const std::string& dtype)
      : projection(projection), rows(rows) {
    model.kernel = &find_kernel(kernel);
    model.projection = projection_of(projection);
    model.originals = {rows.data(), -1, 0, size_t(rows.stride(0)), element_of(dtype)};
    model.rows = rows.shape(0);
  }

  nb::object projection;
  Bytes rows;
  Model model;
};

JoinedRows joined_rows_of(nb::handle joined) {
  const auto codes = attribute<Array<int8_t>>(joined, "codes");
  const auto routes = attribute<Array<const uint32_t>>(joined, "routes");
  return {codes.shape(0),
          codes.data(),
          int(codes.shape(1)),
          attribute<int>(joined, "dim"),
          reinterpret_cast<RowScale*>(attribute<Array<float>>(joined, "scales").data()),
          ids_of(joined, "ids").data(),
          ids_of(joined, "starts"),
          routes.data(),
          attribute<Array<const float>>(joined, "depths").data(),
          int(routes.shape(1))};
}

Answers answers_of(const Array<float>& distances, const Array<int64_t>& ids) {
  return {distances.data(), ids.data(), int(ids.shape(1))};
}

void bind_graph(nb::module_& module) {
  const nb::call_guard<WithoutGil> unlocked;
  const nb::arg any;
  nb::class_<GraphSource>(module, "GraphSource")
      .def(nb::init<const std::string&, nb::object, GraphSource::Bytes, const std::string&>())
      .def("code",
           [](const GraphSource& source, nb::handle joined, size_t first_id,
              Array<const uint32_t> positions, int threads) {
             const JoinedRows rows = joined_rows_of(joined);
             WithoutGil unlocked;
             Team(threads).share(positions.size(), 1024, [&](size_t begin, size_t end, int) {
               code_joined_rows(source.model, rows, first_id + begin,
                                {positions.data() + begin, end - begin});
             });
           })
      .def("search_codes",
           [](const GraphSource& source, nb::handle joined, Array<const uint32_t> positions,
              int threads, Array<float> estimates, Array<int64_t> estimated_ids,
              Array<float> distances, Array<int64_t> ids) {
             const JoinedRows rows = joined_rows_of(joined);
             WithoutGil unlocked;
             search_joined_rows(source.model, rows, {positions.data(), positions.size()}, threads,
                                answers_of(estimates, estimated_ids), answers_of(distances, ids));
           })
      .def(
          "search_flat",
          [](const GraphSource& source, Array<const float> queries, Array<float> distances,
             Array<int64_t> ids, int threads, size_t room, Wide wide) {
            WithoutGil unlocked;
            Search().run_flat(source.model, batch_of(queries, wide), queries.shape(0),
                              answers_of(distances, ids), threads, room);
          },
          any, any, any, any, any, nb::arg().none());

  nb::class_<Join>(module, "Join")
      .def(
          "__init__",
          [](Join* join, const GraphSource& source, nb::handle joined, int width, int threads) {
            const JoinedRows rows = joined_rows_of(joined);
            WithoutGil unlocked;
            new (join) Join(source.model, rows, width, threads);
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("scan", &Join::scan, unlocked)
      .def("link", &Join::link, unlocked)
      .def("hop", &Join::hop, unlocked)
      .def(
          "answer",
          [](const Join& join, Array<const uint32_t> positions, int measured,
             Array<float> distances, Array<int64_t> ids) {
            WithoutGil unlocked;
            join.answer({positions.data(), positions.size()}, measured, answers_of(distances, ids));
          });
}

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
            *raw = {&find_kernel(kernel), projection_of(projection),
                    attribute<int>(projection, "head_dim"), rows.data(), element_of(dtype),
                    rows.shape(0), threads};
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
}

}  // namespace

NB_MODULE(_native, module) {
  module.doc() = "The hot loops of nearproof.Index.";
  nb::set_leak_warnings(false);  // what a daemon thread holds at the exit is no leak
  module.attr("MAX_DIM") = kMaxDim;
  module.def("supported_kernels", supported_kernels);
  module.def("clock_hz", clock_hz);
  module.def("share", [](size_t pieces, int threads, nb::handle work) {
    WithoutGil unlocked;
    Team(threads).share(pieces, 1,
                        [&](size_t at, size_t, int worker) { call_with_gil(work, at, worker); });
  });
  module.def("time_phases", [](nb::handle call) {
    std::vector<TimedPhase> phases;
    const auto stop = [](auto*) { timed_phases = nullptr; };
    const std::unique_ptr<std::vector<TimedPhase>, decltype(stop)> timing(timed_phases = &phases);
    call();
    return std::vector(phases);
  });
  bind_build(module);
  bind_kmeans(module);
  bind_raw_rows(module);
  bind_graph(module);
  bind_edits(module);
  bind_filters(module);

  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::system_error& error) {
      PyErr_SetString(PyExc_OSError, error.what());
    }
  });

  nb::class_<Work>(module, "Work")
      .def(nb::init<>())
      .def_ro("centroids", &Work::centroids)
      .def_ro("visits", &Work::visits)
      .def_ro("scanned", &Work::scanned)
      .def_ro("shortlisted", &Work::shortlisted)
      .def_ro("measured", &Work::measured)
      .def_ro("unfilled", &Work::unfilled)
      .def_ro("scan_s", &Work::scan_s)
      .def_ro("max_centroid_distance", &Work::max_centroid_distance)
      .def_ro("crowded", &Work::crowded)
      .def_ro("shortest", &Work::shortest);

  const nb::arg any;
  nb::class_<Engine>(module, "Engine")
      .def(nb::init<const std::string&, nb::object>())
      .def_prop_ro("model", &Engine::model)
      .def("use_memory", &Engine::use_memory)
      .def("use_file", &Engine::use_file)
      .def("search", &Engine::search, any, any, any, any, any, any, any, nb::arg().none())
      .def("search_flat", &Engine::search_flat, any, any, any, any, any, nb::arg().none());
}
