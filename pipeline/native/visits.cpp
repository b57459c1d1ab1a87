#include "visits.h"

#include <numeric>

namespace nearproof {
namespace {

// Going through this many tallies costs about as much as sorting one visit.
constexpr size_t kListsPerVisit = 16;
constexpr size_t kVisitsPerPart = 2048;
constexpr size_t kListsTogether = 512;

template <class Act>
void for_each_visit(const ListsByQuery& by_query, size_t begin, size_t end, Act&& act) {
  for (size_t query = begin; query < end; ++query) {
    const size_t first = query * by_query.stride, last = first + by_query.counts[query];
    for (size_t at = first; at < last; ++at) act(uint32_t(query), at);
  }
}

}  // namespace

// For a few queries, whose time must not grow with the number of lists.
void Visits::group_by_sorting(const ListsByQuery& by_query) {
  uint64_t* next = keys_.reserve(size_);
  for_each_visit(by_query, 0, by_query.queries,
                 [&](uint32_t, size_t at) { *next++ = uint64_t(by_query.lists[at]) << 32 | at; });
  std::sort(keys_.data(), next);
  for (uint32_t visit = 0; visit < size_; ++visit) {
    const uint32_t list = keys_[visit] >> 32, at = uint32_t(keys_[visit]);
    if (visit == 0 || visited_[visited_count_ - 1].list != list)
      visited_[visited_count_++] = {list, visit};
    visits_[visit] = {uint32_t(at / by_query.stride), by_query.offsets[at]};
  }
}

// Each part of the queries has its own row of tallies, so no two threads write to one.
void Visits::group_by_counting(const ListsByQuery& by_query, uint32_t list_count, size_t parts,
                               Team& team) {
  const size_t grain = (by_query.queries + parts - 1) / parts;
  parts = (by_query.queries + grain - 1) / grain;
  uint32_t* firsts = tallies_.reserve((parts + 1) * list_count);
  const auto row = [&](size_t part) { return firsts + (part + 1) * list_count; };

  team.share(by_query.queries, grain, [&](size_t begin, size_t end, int) {
    uint32_t* tallies = row(begin / grain);
    std::fill_n(tallies, list_count, 0);
    for_each_visit(by_query, begin, end,
                   [&](uint32_t, size_t at) { ++tallies[by_query.lists[at]]; });
  });
  // Now a tally becomes the number of the list's visits in earlier parts.
  team.share(list_count, parts > 2 ? kListsTogether : list_count,
             [&](size_t begin, size_t end, int) {
               std::fill(firsts + begin, firsts + end, 0);
               for (size_t part = 0; part < parts; ++part) {
                 uint32_t* tallies = row(part);
                 for (size_t list = begin; list < end; ++list)
                   firsts[list] += std::exchange(tallies[list], firsts[list]);
               }
             });
  for (uint32_t list = 0, first = 0; list < list_count; ++list) {
    const uint32_t total = std::exchange(firsts[list], first);
    visited_[visited_count_] = {list, first};
    visited_count_ += total > 0;
    first += total;
  }
  team.share(by_query.queries, grain, [&](size_t begin, size_t end, int) {
    uint32_t* tallies = row(begin / grain);
    for_each_visit(by_query, begin, end, [&](uint32_t query, size_t at) {
      const uint32_t list = by_query.lists[at];
      visits_[firsts[list] + tallies[list]++] = {query, by_query.offsets[at]};
    });
  });
}

void Visits::group(const ListsByQuery& by_query, uint32_t list_count, Team& team) {
  size_ = std::accumulate(by_query.counts, by_query.counts + by_query.queries, size_t{0});
  visits_.reserve(size_);
  visited_.reserve(std::min<size_t>(size_, list_count) + 1);
  visited_count_ = 0;
  const size_t parts = std::min(
      {size_t(team.size()), 1 + size_ / kVisitsPerPart, size_ * kListsPerVisit / list_count});
  if (parts == 0) {
    group_by_sorting(by_query);
  } else {
    group_by_counting(by_query, list_count, parts, team);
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
