// Builds a small index and searches it on several threads, for the sanitizers to watch.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <tuple>

#include "build.h"
#include "check.h"
#include "geometry.h"
#include "join.h"
#include "kmeans.h"
#include "raw_rows.h"
#include "search.h"
#include "team_checks.h"

using namespace nearproof;
using std::vector;

namespace {

constexpr int kHeadDim = 32, kTailBytes = 16, kDim = 48;
constexpr int kRows = 1500, kGroups = 3, kLists = 9, kAssignments = 2, kQueries = 600, kK = 5;

// Small whole numbers: their distances are exact in float32, and often tied.
vector<float> random_vectors(int count) {
  vector<float> values(count * kDim);
  for (float& value : values) value = random_int(-2, 2);
  return values;
}

// Lists that own their arrays, with row i in the lists `chosen[i * assignments]` and on.
struct Level {
  Level(const Kernel& kernel, Rows centroids, Rows rows, vector<uint32_t> chosen, int assignments)
      : starts(centroids.count), sizes(centroids.count), decoded(rows.count * kHeadDim) {
    int64_t block_count = 0;
    for (uint32_t list = 0; list < centroids.count; ++list) {
      starts[list] = block_count;
      block_count += (std::count(chosen.begin(), chosen.end(), list) + kBlockRows - 1) / kBlockRows;
    }
    blocks.resize(block_count * block_bytes(Coding::kNibbles, kHeadDim));
    lists = {blocks.data(), starts.data(), sizes.data(), uint32_t(sizes.size()), kHeadDim};
    claim_slots(starts.data(), sizes.data(), chosen);
    const vector<float> score_offsets(rows.count);
    vector<uint32_t> ids(rows.count), slots(rows.count);
    std::iota(ids.begin(), ids.end(), 0);
    for (int copy = 0; copy < assignments; ++copy) {
      for (uint32_t id : ids) slots[id] = chosen[id * assignments + copy];
      encode(kernel, lists, centroids, rows, score_offsets.data(), ids.data(), slots.data(),
             find_geometry("distance"), decoded.data());
    }
  }

  Rows as_centroids() const { return {decoded.data(), decoded.size() / kHeadDim, kHeadDim}; }

  vector<uint8_t> blocks;
  vector<int64_t> starts;
  vector<uint32_t> sizes;
  vector<float> decoded;
  Lists lists;
};

struct Found {
  vector<float> distances;
  vector<int64_t> ids;
  bool operator==(const Found&) const = default;
};

Found search(const Model& model, const Plan& plan, const vector<float>& queries, size_t count,
             int threads, size_t working_bytes = 1 << 26) {
  static Search reused;
  Found found{vector<float>(count * kK), vector<int64_t>(count * kK)};
  reused.run(model, plan, queries.data(), count, {found.distances.data(), found.ids.data(), kK},
             threads, working_bytes);
  return found;
}

Found exact_search(const vector<float>& base, const vector<float>& queries, int count) {
  Found found;
  for (int query = 0; query < count; ++query) {
    vector<std::pair<float, int>> all;
    for (int id = 0; id < kRows; ++id) {
      float squared = 0;
      for (int j = 0; j < kDim; ++j) {
        const float gap = base[id * kDim + j] - queries[query * kDim + j];
        squared += gap * gap;
      }
      all.emplace_back(squared, id);
    }
    std::partial_sort(all.begin(), all.begin() + kK, all.end());
    for (int at = 0; at < kK; ++at) {
      found.distances.push_back(std::sqrt(all[at].first));
      found.ids.push_back(all[at].second);
    }
  }
  return found;
}

// Along the coordinates' own axes, a row stays as it is, but for rounding to bytes.
void check_projection(const Kernel& kernel, const Projection& identity, const vector<float>& base) {
  constexpr int kCount = 37;
  vector<float> coordinates(kCount * kDim), squared_norms(kCount), score_offsets(kCount);
  project_rows(kernel, identity, reinterpret_cast<const uint8_t*>(base.data()), Element::kFloat32,
               kCount, kDim, coordinates.data(), squared_norms.data(), score_offsets.data());
  for (int at = 0; at < kCount * kDim; ++at) CHECK(std::abs(coordinates[at] - base[at]) < 0.05f);
}

void check_searches(Model model, const vector<float>& base) {
  vector<float> queries = random_vectors(kQueries);
  const Plan everything{{kGroups, kLists}, INFINITY, INFINITY, kAssignments * kRows, true,
                        INFINITY,          true};
  const Plan cramped{{2, 4}, 0.3f, 0.5f, 12, true, 0.02f, false};

  const Found exact = exact_search(base, queries, 64);
  CHECK(search(model, everything, queries, 64, 4) == exact);
  const Found alone = search(model, cramped, queries, kQueries, 1);
  CHECK(search(model, cramped, queries, kQueries, 4) == alone);
  CHECK(search(model, cramped, queries, kQueries, 3, 50'000) == alone);
  CHECK(std::equal(alone.ids.begin(), alone.ids.begin() + kK,
                   search(model, cramped, queries, 1, 4).ids.begin()));

  std::FILE* file = std::tmpfile();
  CHECK(std::fwrite(base.data(), sizeof(float), base.size(), file) == base.size());
  std::fflush(file);
  model.originals.memory = nullptr;
  model.originals.file = fileno(file);
  CHECK(search(model, cramped, queries, kQueries, 4) == alone);

  // An error on any thread reaches the caller, and leaves the working memory usable.
  queries.back() = NAN;
  bool refused = false;
  try {
    search(model, cramped, queries, kQueries, 4);
  } catch (const std::invalid_argument&) {
    refused = true;
  }
  CHECK(refused);
  CHECK(search(model, everything, queries, 1, 4) == exact_search(base, queries, 1));
  std::fclose(file);
}

void check_flat_search(const Model& model, const vector<float>& base) {
  const vector<float> queries = random_vectors(64);
  Found found{vector<float>(64 * kK), vector<int64_t>(64 * kK)};
  Search().run_flat(model, queries.data(), 64, {found.distances.data(), found.ids.data(), kK}, 4,
                    1 << 20);
  CHECK(found == exact_search(base, queries, 64));
}

// Lists of uneven length, one of them empty. Each row visits the next list, and later one more.
void check_join(const Model& model) {
  constexpr int kCount = 420, kCodeBytes = 64;
  const vector<uint32_t> starts{0, 3, 3, 290, 350, kCount};
  vector<uint32_t> ids(kCount), routes;
  std::iota(ids.begin(), ids.end(), 0);
  vector<float> depths;
  for (uint32_t list = 0; list < 5; ++list) {
    for (uint32_t row = starts[list]; row < starts[list + 1]; ++row) {
      routes.insert(routes.end(), {(list + 1) % 5, (list + 2) % 5});
      depths.insert(depths.end(), {1, 2});
    }
  }
  vector<int8_t> codes(kCount * kCodeBytes);
  vector<RowScale> scales(kCount);
  const JoinedRows rows{kCount,        codes.data(),
                        kCodeBytes,    model.projection.padded_dim,
                        scales.data(), ids.data(),
                        starts,        routes.data(),
                        depths.data(), 2};
  code_joined_rows(model, rows, 0, ids);
  const auto graph = [&](int threads) {
    Join join(model, rows, 16, threads);
    join.scan(1);
    join.link(8);
    for (int part : {0, 1}) join.hop(part, 2);
    join.scan(2);  // now each pair has met, from one side or the other
    Found found{vector<float>(kCount * kK), vector<int64_t>(kCount * kK)};
    join.answer({}, 16, {found.distances.data(), found.ids.data(), kK});
    return found;
  };
  const Found alone = graph(1);
  CHECK(graph(4) == alone);
  Model few = model;
  few.rows = kCount;
  Found exact{vector<float>(kCount * (kK + 1)), vector<int64_t>(kCount * (kK + 1))};
  Search().run_flat(few, reinterpret_cast<const float*>(model.originals.memory), kCount,
                    {exact.distances.data(), exact.ids.data(), kK + 1}, 1, 1 << 20);
  for (int row = 0; row < kCount; ++row)
    CHECK(std::equal(&alone.ids[row * kK], &alone.ids[row * kK] + kK,
                     &exact.ids[row * (kK + 1) + 1]));

  Found estimates{vector<float>(kCount * 16), vector<int64_t>(kCount * 16)}, measured = estimates;
  search_joined_rows(model, rows, ids, 4, {estimates.distances.data(), estimates.ids.data(), 16},
                     {measured.distances.data(), measured.ids.data(), 16});
  for (int row = 0; row < kCount; ++row)
    CHECK(std::equal(&alone.ids[row * kK], &alone.ids[row * kK] + kK, &measured.ids[row * 16]));
}

// Enough visits for several threads to count them, or so few that they are sorted.
void check_grouping(size_t queries, uint32_t list_count) {
  constexpr int kStride = 40;
  vector<uint32_t> lists(queries * kStride);
  vector<float> offsets(lists.size());
  vector<int> counts(queries);
  vector<std::tuple<uint32_t, uint32_t, float>> expected;
  for (size_t query = 0; query < queries; ++query) {
    counts[query] = random_int(0, kStride);
    for (size_t at = query * kStride; at < query * kStride + counts[query]; ++at) {
      lists[at] = random_int(0, list_count - 1);
      offsets[at] = at;
      expected.emplace_back(lists[at], query, offsets[at]);
    }
  }
  std::sort(expected.begin(), expected.end());

  Team team(5);
  Visits visits;
  visits.group({lists.data(), offsets.data(), counts.data(), kStride, queries}, list_count, team);
  CHECK(visits.size() == expected.size());
  for (size_t at = 0; at < expected.size(); ++at)
    CHECK(std::tuple(visits.list_of(at)->list, visits[at].query, visits[at].offset) ==
          expected[at]);
}

// The last list has no member, so its centroid stays.
void check_kmeans_steps(const Kernel& kernel) {
  constexpr int kCount = 9000, kCentroids = 700;
  const vector<float> values = random_vectors(kCount);
  vector<uint32_t> lists(kCount), starts(kCentroids + 1), members(kCount), sizes(kCentroids);
  vector<float> means(kCentroids * kDim), centroids(means.size());
  for (int row = 0; row < kCount; ++row) {
    ++sizes[lists[row] = random_int(0, kCentroids - 2)];
    for (int j = 0; j < kDim; ++j) means[lists[row] * kDim + j] += values[row * kDim + j];
  }
  for (size_t at = 0; at < means.size(); ++at) means[at] /= std::max(sizes[at / kDim], 1u);
  Team team(5), alone;
  sort_by_list(lists, {starts, members.data()}, team);
  CHECK(std::ranges::is_sorted(members, {}, [&](int row) { return std::pair(lists[row], row); }));
  average_members({values.data(), kCount, kDim}, kDim, {starts, members.data()}, centroids.data(),
                  team);
  CHECK(centroids == means);

  vector<uint32_t> order(100), again(100), all(100);
  std::iota(all.begin(), all.end(), 0);
  order_by_locality(kernel, {means.data(), 100, kDim}, kDim, 1, order.data(), team);
  order_by_locality(kernel, {means.data(), 100, kDim}, kDim, 1, again.data(), alone);
  CHECK(order == again && std::ranges::is_permutation(order, all));
}

// The first list has many visitors, the next is not visited, and the last two have one.
void check_reading_ahead(const Kernel& kernel) {
  constexpr int kBlocks = kSegmentRows / kBlockRows, kVisitors = 400;
  const int64_t starts[] = {0, kBlocks, 2 * kBlocks, 3 * kBlocks};
  const vector<uint32_t> sizes(4, kSegmentRows);
  vector<uint8_t> blocks(4 * kBlocks * block_bytes(Coding::kNibbles, kHeadDim));
  const Lists lists{blocks.data(), starts, sizes.data(), 4, kHeadDim};
  vector<uint32_t> route(kVisitors + 2);
  route[0] = 2, route[1] = 3;
  const vector<float> offsets(route.size());
  const vector counts(route.size(), 1);
  Team alone;
  Visits visits;
  visits.group({route.data(), offsets.data(), counts.data(), 1, route.size()}, 4, alone);

  vector<bool> fetched(blocks.size() / kLineBytes);
  ReadAhead ahead(lists, visits, visits.list_of(0));
  for_each_scan(kernel, lists, 0, 0, kVisitors, ahead, [&](ScanJob& job, auto...) {
    for (size_t line = 0; job.ahead_step && line < kBlocks * kHeadDim / 8; ++line) {
      const size_t at = (job.ahead + line * job.ahead_step - blocks.data()) / kLineBytes;
      if (at < fetched.size()) fetched[at] = true;
    }
  });
  const auto middle = fetched.begin() + fetched.size() / 2;
  CHECK(std::count(fetched.begin(), middle, true) == 0);
  CHECK(std::count(middle, fetched.end(), false) == 0);
}

// Each row's slots lie where its tail is to go, as in a build. `model` projects by the identity.
void check_raw_rows(const Model& model, Rows centroids, bool with_corrections) {
  const vector widths{kGroups, kLists};
  const Quantizer quantizer{model.routing, widths, centroids};
  vector<uint32_t> ids(kRows);
  std::iota(ids.begin(), ids.end(), 0);
  const auto coded = [&](int threads) {
    const RawRows raw{
        model.kernel, model.projection, kHeadDim, model.originals.memory, Element::kFloat32,
        kRows,        threads};
    vector<uint32_t> tails(kRows * kTailBytes / 4), homes(kRows * kAssignments), chosen = homes;
    raw.assign(quantizer, {chosen.data(), kAssignments, kAssignments, 1});
    const ByAssignment slots{tails.data(), kAssignments, kTailBytes / 4, 1};
    for (int at = 0; at < kRows * kAssignments; ++at) slots.at(at % kRows, at / kRows) = at;
    const int64_t start = 0;
    const uint32_t size = kRows * kAssignments;
    vector<uint8_t> blocks((size / kBlockRows + 1) * block_bytes(Coding::kNibbles, kHeadDim));
    const Destination to{{blocks.data(), &start, &size, 1, kHeadDim},
                         {reinterpret_cast<uint8_t*>(tails.data()), kTailBytes, with_corrections},
                         ids.data(),
                         slots,
                         {homes.data(), kAssignments, kAssignments, 1},
                         with_corrections ? kHeadDim : kDim,
                         0.5f,
                         1,
                         10,
                         1};
    vector<double> scores(kRows);
    raw.encode(quantizer, to, scores.data());
    CHECK(homes == chosen);
    for (int row = 0; row < kRows; ++row) {
      const auto* values = reinterpret_cast<const float*>(model.originals.row(row));
      const float length = std::sqrt(std::inner_product(values, values + kDim, values, 0.0f));
      CHECK(std::abs(10 * scores[row] - length) < 0.02f * length);
    }
    return std::pair(blocks, tails);
  };
  CHECK(coded(4) == coded(1));
}

// `model` has a group without any list. The queries nearest to it find nothing.
void check_queries_without_a_route(const Model& model) {
  const vector<float> queries = random_vectors(100);
  const Plan one_group{{1, 3}, INFINITY, 0.5f, 12, false, 0, false};
  const Found found = search(model, one_group, queries, 100, 3);
  const auto gaps = std::count(found.ids.begin(), found.ids.end(), -1);
  CHECK(0 < gaps && gaps < 100 * kK);
  for (int query = 0; query < 100; ++query) {
    const vector<float> one(&queries[query * kDim], &queries[query * kDim] + kDim);
    const vector<int64_t> ids = search(model, one_group, one, 1, 1).ids;
    CHECK(std::equal(ids.begin(), ids.end(), &found.ids[query * kK]));
  }
}

}  // namespace

int main(int, char** arguments) {
  const Kernel& kernel = linked_kernel(arguments[1]);
  const vector<float> base = random_vectors(kRows), zeros(kRows);

  // The first rows serve as centroids, and the coordinates as axes.
  const Level groups(kernel, {zeros.data(), 1, kHeadDim}, {base.data(), kGroups, kDim},
                     vector<uint32_t>(kGroups), 1);
  const Level centroids(kernel, groups.as_centroids(), {base.data(), kLists, kDim},
                        {0, 1, 2, 0, 1, 2, 0, 1, 2}, 1);
  const vector<Lists> routing{groups.lists, centroids.lists};
  const Rows rows{base.data(), kRows, kDim};
  vector<uint32_t> chosen(kRows * kAssignments);
  assign(kernel, routing, vector{kGroups, kLists}, centroids.as_centroids(), rows, kAssignments,
         chosen.data());
  const Level vectors(kernel, centroids.as_centroids(), rows, chosen, kAssignments);

  vector<uint8_t> tails(kRows * kTailBytes);
  encode_tails(kernel, {tails.data(), kTailBytes}, {base.data() + kHeadDim, kRows, kDim},
               zeros.data(), 0);
  vector<float> identity(kDim * kDim);
  for (int j = 0; j < kDim; ++j) identity[j * kDim + j] = 1;
  vector<uint8_t> axes(kDim / kBlockRows * block_bytes(Coding::kBytes, kDim));
  encode_axes(kernel, {identity.data(), kDim, kDim}, kDim, axes.data());

  const Projection projection{
      kDim, kDim, 0, zeros.data(), axes.data(), false, &find_geometry("distance")};
  check_projection(kernel, projection, base);

  Model model;
  model.kernel = &kernel;
  model.projection = projection;
  model.assignments = kAssignments;
  model.routing = routing;
  model.lists = vectors.lists;
  model.tails = {tails.data(), kTailBytes};
  model.originals.memory = reinterpret_cast<const uint8_t*>(base.data());
  model.originals.stride_bytes = kDim * sizeof(float);
  model.rows = kRows;
  check_searches(model, base);
  check_flat_search(model, base);
  check_join(model);
  for (bool corrects : {false, true}) check_raw_rows(model, centroids.as_centroids(), corrects);

  const Level lopsided(kernel, groups.as_centroids(), {base.data(), kLists, kDim},
                       {0, 1, 0, 0, 1, 1, 0, 1, 0}, 1);
  model.routing.back() = lopsided.lists;
  check_queries_without_a_route(model);
  check_kmeans_steps(kernel);
  check_grouping(3001, 5000);
  check_grouping(5, 5000);
  check_grouping(0, 5000);
  check_reading_ahead(kernel);
  check_sharing();
  check_borrowing();
  check_all_workers_come_and_a_failure_reaches_the_caller();
  check_a_helper_has_the_callers_cpu_only_while_it_is_stalled();
  std::puts("passed");
}
