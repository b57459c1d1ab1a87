#include "answers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "shortlists.h"

namespace nearproof {
namespace {

// Rounding a unit vector to float16 changes its length by half of this at most.
constexpr float kUnitTolerance = 1e-3f;

}  // namespace

bool Ranking::wins_tie(int64_t a, int64_t b) const {
  const Originals& originals = model.originals;
  const int dim = model.projection.dim;
  double from_file[kMaxDim];
  const auto score_and_id = [&](int64_t key) -> std::pair<double, int64_t> {
    if (key == kNoAnswer) return {INFINITY, kNoAnswer};
    const uint32_t at = key;
    const int64_t id = model.ids ? model.ids[at] : at;
    if (!needs_doubles) return {0, id};
    if (!originals.memory) originals.read(at, dim * element_bytes(originals.element), from_file);
    const void* row = originals.memory ? originals.row(at) : static_cast<const void*>(from_file);
    return {originals.in_doubles(*model.kernel, query, row, dim, model.projection.metric()), id};
  };
  return score_and_id(a) < score_and_id(b);
}

void add_copies(const Ranking& before, int64_t* keys, int k, std::vector<int64_t>& scratch) {
  const Copies& copies = before.model.copies;
  scratch.clear();
  bool any = false;
  for (int at = 0; at < k && keys[at] != kNoAnswer; ++at) {
    // Rows at the same distance may have lower ids than the copies so far.
    if (scratch.size() >= size_t(k) && keys[at] >> 32 != keys[at - 1] >> 32) break;
    scratch.push_back(keys[at]);
    const auto group = std::ranges::lower_bound(copies.firsts, uint32_t(keys[at]));
    if (group == copies.firsts.end() || *group != uint32_t(keys[at])) continue;
    const int64_t* start = copies.starts + (group - copies.firsts.begin());
    for (int64_t copy = start[0]; copy < std::min(start[1], start[0] + k); ++copy)
      scratch.push_back(keys[at] - *group + copies.ids[copy]);
    any = true;
  }
  if (!any) return;
  if (!std::ranges::is_sorted(scratch, before)) std::ranges::sort(scratch, before);
  std::copy_n(scratch.begin(), std::min<size_t>(k, scratch.size()), keys);
}

bool finish_answers(const Model& model, float query_length, const Answers& answers) {
  const Metric metric = model.projection.metric();
  const bool cosine = metric == Metric::kCosine;
  const float start = cosine ? 0 : 1;
  // Between unit vectors, only rounding or an estimate can lead outside [0, 2].
  const bool unit = cosine || std::max(model.longest, query_length) <= 1 + kUnitTolerance;
  const float low = unit ? 0 : -INFINITY, high = unit ? 2 : INFINITY;
  int at = 0;
  for (; at < answers.k && answers.ids[at] != kNoAnswer; ++at) {
    const float score = score_of(answers.ids[at]);
    answers.distances[at] =
        metric == Metric::kL2 ? l2_distance(score) : std::clamp(start + score, low, high);
    answers.ids[at] = uint32_t(answers.ids[at]);
  }
  std::fill(answers.distances + at, answers.distances + answers.k, INFINITY);
  std::fill(answers.ids + at, answers.ids + answers.k, -1);
  return at < answers.k;
}

}  // namespace nearproof
