#include "kmeans.h"

#include <numeric>

#include "grouping.h"
#include "shortlists.h"

namespace nearproof {
namespace {

// Sorts the points along a direction in which they spread widely, and returns where to part them.
size_t split_points(const Kernel& kernel, Rows points, int dim, std::span<uint32_t> order) {
  // So many points show the direction well enough.
  constexpr size_t kStudied = 256;
  const size_t count = order.size(), step = 1 + count / kStudied;
  std::vector<float> mean(dim), direction(dim), next(dim), centred(dim);
  const float share = 1.0f / ((count + step - 1) / step);
  for (size_t at = 0; at < count; at += step) {
    for (int j = 0; j < dim; ++j) mean[j] += share * points[order[at]][j];
  }
  const auto along = [&](uint32_t point) {
    for (int j = 0; j < dim; ++j) centred[j] = points[point][j] - mean[j];
    return dot(kernel, centred.data(), direction.data(), dim);
  };
  along(order[0]);
  direction = centred;
  for (int round = 0; round < 4; ++round) {
    std::ranges::fill(next, 0);
    for (size_t at = 0; at < count; at += step) {
      if (along(order[at]) <= 0) continue;
      for (int j = 0; j < dim; ++j) next[j] += share * centred[j];
    }
    direction.swap(next);
  }
  std::vector<int64_t> keys(count);
  size_t below = 0;
  for (size_t at = 0; at < count; ++at) {
    const float place = along(order[at]);
    keys[at] = sort_key(place, order[at]);
    below += place <= 0;
  }
  std::ranges::sort(keys);
  std::ranges::copy(keys, order.begin());  // the low half of a key is its point
  const size_t least = std::max<size_t>(count / 4, 1);
  return std::clamp(below, least, count - least);
}

}  // namespace

void sort_by_list(std::span<const uint32_t> lists, const Members& members, Team& team) {
  const auto each = [&](size_t begin, size_t end, auto act) {
    for (size_t row = begin; row < end; ++row) act(lists[row], uint32_t(row));
  };
  Grouping<uint32_t> grouping;
  grouping.count(team, lists.size(), lists.size(), members.starts.size() - 1, each);
  grouping.place(team, each, members.rows, std::identity());
  for (size_t list = 0; list < members.starts.size(); ++list)
    members.starts[list] = grouping.first(list);
}

void average_members(Rows rows, int dim, const Members& members, float* centroids, Team& team) {
  constexpr size_t kRowsAhead = 6;
  const size_t lists = members.starts.size() - 1;
  team.share(lists, team.grain(lists, 1, 256), [&](size_t begin, size_t end, int) {
    for (size_t list = begin; list < end; ++list) {
      const size_t first = members.starts[list], last = members.starts[list + 1];
      if (first == last) continue;
      float* sum = centroids + list * dim;
      std::fill_n(sum, dim, 0.0f);
      for (size_t at = first; at < last; ++at) {
        if (at + kRowsAhead < rows.count)
          prefetch_far(rows[members.rows[at + kRowsAhead]], dim * sizeof(float));
        const float* row = rows[members.rows[at]];
        for (int j = 0; j < dim; ++j) sum[j] += row[j];
      }
      for (int j = 0; j < dim; ++j) sum[j] /= last - first;
    }
  });
}

void order_by_locality(const Kernel& kernel, Rows points, int dim, size_t unordered,
                       uint32_t* order, Team& team) {
  std::iota(order, order + points.count, 0);
  std::vector runs{std::span(order, points.count)};
  while (std::erase_if(runs, [&](auto run) { return run.size() <= unordered; }), !runs.empty()) {
    std::vector<std::span<uint32_t>> halves(2 * runs.size());
    team.share(runs.size(), 1, [&](size_t at, size_t, int) {
      const size_t split = split_points(kernel, points, dim, runs[at]);
      halves[2 * at] = runs[at].first(split), halves[2 * at + 1] = runs[at].subspan(split);
    });
    runs = std::move(halves);
  }
}

}  // namespace nearproof
