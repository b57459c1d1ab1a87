// The module, and the Python face of a search.
#include "../search.h"
#include "../timed_phases.h"
#include "conversions.h"

namespace nearproof {

void bind_build(nb::module_& module);
void bind_edits(nb::module_& module);
void bind_filters(nb::module_& module);
void bind_graph(nb::module_& module);

namespace {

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

}  // namespace
}  // namespace nearproof

NB_MODULE(_native, module) {
  using namespace nearproof;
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
