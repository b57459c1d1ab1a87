// The Python face of the graph of all rows.
#include "../join.h"
#include "../search.h"
#include "conversions.h"

namespace nearproof {
namespace {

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

}  // namespace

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
      .def("answer", [](const Join& join, Array<const uint32_t> positions, int measured,
                        Array<float> distances, Array<int64_t> ids) {
        WithoutGil unlocked;
        join.answer({positions.data(), positions.size()}, measured, answers_of(distances, ids));
      });
}

}  // namespace nearproof
