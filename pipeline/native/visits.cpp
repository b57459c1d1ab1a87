#include "visits.h"

#include <numeric>

namespace nearproof {
namespace {

// Going through this many tallies costs about as much as sorting one visit.
constexpr size_t kListsPerVisit = 16;
constexpr size_t kVisitsPerPart = 2048;
constexpr size_t kListsTogether = 512;

template <class Act>
void for_each_visit(const Itinerary& itinerary, size_t begin, size_t end, Act&& act) {
  for (size_t query = begin; query < end; ++query) {
    const size_t first = query * itinerary.stride, last = first + itinerary.counts[query];
    for (size_t at = first; at < last; ++at) act(uint32_t(query), at);
  }
}

}  // namespace

// For a few queries, whose time must not grow with the number of lists.
void Visits::group_by_sorting(const Itinerary& itinerary) {
  uint64_t* next = keys_.reserve(size_);
  for_each_visit(itinerary, 0, itinerary.queries,
                 [&](uint32_t, size_t at) { *next++ = uint64_t(itinerary.lists[at]) << 32 | at; });
  std::sort(keys_.data(), next);
  for (uint32_t visit = 0; visit < size_; ++visit) {
    const uint32_t list = keys_[visit] >> 32, at = uint32_t(keys_[visit]);
    if (visit == 0 || stops_[stop_count_ - 1].list != list) stops_[stop_count_++] = {list, visit};
    visits_[visit] = {uint32_t(at / itinerary.stride), itinerary.offsets[at]};
  }
}

// Each part of the queries has its own row of tallies, so no two threads write to one.
void Visits::group_by_counting(const Itinerary& itinerary, uint32_t list_count, size_t parts,
                               Team& team) {
  const size_t grain = (itinerary.queries + parts - 1) / parts;
  parts = (itinerary.queries + grain - 1) / grain;
  uint32_t* firsts = tallies_.reserve((parts + 1) * list_count);
  const auto row = [&](size_t part) { return firsts + (part + 1) * list_count; };

  team.share(itinerary.queries, grain, [&](size_t begin, size_t end, int) {
    uint32_t* tallies = row(begin / grain);
    std::fill_n(tallies, list_count, 0);
    for_each_visit(itinerary, begin, end,
                   [&](uint32_t, size_t at) { ++tallies[itinerary.lists[at]]; });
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
    stops_[stop_count_] = {list, first};
    stop_count_ += total > 0;
    first += total;
  }
  team.share(itinerary.queries, grain, [&](size_t begin, size_t end, int) {
    uint32_t* tallies = row(begin / grain);
    for_each_visit(itinerary, begin, end, [&](uint32_t query, size_t at) {
      const uint32_t list = itinerary.lists[at];
      visits_[firsts[list] + tallies[list]++] = {query, itinerary.offsets[at]};
    });
  });
}

void Visits::group(const Itinerary& itinerary, uint32_t list_count, Team& team) {
  size_ = std::accumulate(itinerary.counts, itinerary.counts + itinerary.queries, size_t{0});
  visits_.reserve(size_);
  stops_.reserve(std::min<size_t>(size_, list_count) + 1);
  stop_count_ = 0;
  const size_t parts = std::min(
      {size_t(team.size()), 1 + size_ / kVisitsPerPart, size_ * kListsPerVisit / list_count});
  if (parts == 0) {
    group_by_sorting(itinerary);
  } else {
    group_by_counting(itinerary, list_count, parts, team);
  }
  stops_[stop_count_].first_visit = size_;
}

const Stop* Visits::stop_of(size_t visit) const {
  const Stop* first = stops_.data();
  return std::ranges::upper_bound(first, first + stop_count_, visit, {}, &Stop::first_visit) - 1;
}

}  // namespace nearproof
