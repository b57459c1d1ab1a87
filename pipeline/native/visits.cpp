#include "visits.h"

namespace nearproof {
namespace {

// Going through this many tallies costs about as much as sorting one visit.
constexpr size_t kListsPerVisit = 16;

template <class Act>
void for_each_visit(const ListsByQuery& by_query, size_t begin, size_t end, Act&& act) {
  for (size_t query = begin; query < end; ++query) {
    const size_t first = query * by_query.stride, last = first + by_query.counts[query];
    for (size_t at = first; at < last; ++at) act(uint32_t(query), at);
  }
}

// From a few of the queries, whose counts lie in other cores' caches.
size_t guess_visits(const ListsByQuery& by_query) {
  const size_t step = 1 + by_query.queries / 32;
  size_t visits = 0;
  for (size_t query = 0; query < by_query.queries; query += step) visits += by_query.counts[query];
  return step == 1 ? visits : std::max(visits * step, by_query.queries);
}

}  // namespace

// For a few queries, whose time must not grow with the number of lists.
void Visits::group_by_sorting(const ListsByQuery& by_query) {
  uint64_t* next = keys_.reserve(by_query.queries * by_query.stride);
  for_each_visit(by_query, 0, by_query.queries,
                 [&](uint32_t, size_t at) { *next++ = uint64_t(by_query.lists[at]) << 32 | at; });
  std::sort(keys_.data(), next);
  visits_.reserve(size_ = next - keys_.data());
  visited_count_ = 0;
  for (uint32_t visit = 0; visit < size_; ++visit) {
    const uint32_t list = keys_[visit] >> 32, at = uint32_t(keys_[visit]);
    if (visit == 0 || visited_[visited_count_ - 1].list != list)
      visited_[visited_count_++] = {list, visit};
    visits_[visit] = {uint32_t(at / by_query.stride), by_query.offsets[at]};
  }
}

void Visits::group(const ListsByQuery& by_query, uint32_t list_count, Team& team) {
  visited_.reserve(std::min<size_t>(by_query.queries * by_query.stride, list_count) + 1);
  if (const size_t guess = guess_visits(by_query); guess * kListsPerVisit < list_count) {
    group_by_sorting(by_query);
  } else {
    const auto each = [&](size_t begin, size_t end, auto act) {
      for_each_visit(by_query, begin, end,
                     [&](uint32_t query, size_t at) { act(by_query.lists[at], query, at); });
    };
    const auto note = [&](uint32_t rank, uint32_t list, uint32_t first) {
      visited_[rank] = {list, first};
    };
    visited_count_ = grouping_.count(team, by_query.queries, guess, list_count, each, note);
    grouping_.place(team, each, visits_.reserve(size_ = grouping_.size()),
                    [&](uint32_t query, size_t at) { return Visit{query, by_query.offsets[at]}; });
  }
  visited_[visited_count_].first_visit = size_;
}

const VisitedList* Visits::list_of(size_t visit) const {
  const VisitedList* first = visited_.data();
  return std::ranges::upper_bound(first, first + visited_count_, visit, {},
                                  &VisitedList::first_visit) -
         1;
}

}  // namespace nearproof
