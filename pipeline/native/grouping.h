// A stable counting sort that a team shares: `count`, and then `place`.
#pragma once

#include "buffer.h"
#include "team.h"

namespace nearproof {

// Each of the items has any number of entries, and each entry belongs to a group. The caller's
// `each(begin, end, act)` calls `act(group, values...)` on the entries of these items, in order.
template <class Place>
class Grouping {
 public:
  // `entries` is a rough guess at their number. Calls `note(rank, group, first place)` on each
  // group that has any, where `rank` counts those. Returns how many there are.
  template <class Each, class Note>
  size_t count(Team& team, size_t items, size_t entries, size_t groups, Each each, Note note) {
    // Each part of the items has its own row of tallies, so no two threads write to one.
    const size_t parts = std::min(
        {size_t(team.size()), 1 + entries / kEntriesPerPart, 1 + entries * 16 / (groups + 1)});
    items_ = items, groups_ = groups, grain_ = std::max<size_t>((items + parts - 1) / parts, 1);
    const size_t rows = (items + grain_ - 1) / grain_;
    Place* firsts = firsts_.reserve(groups + 1);
    tallies_.reserve(rows * row_length());
    team.share(items, grain_, [&](size_t begin, size_t end, int) {
      Place* tallies = row(begin / grain_);
      std::fill_n(tallies, groups, 0);
      each(begin, end, [&](size_t group, auto...) { ++tallies[group]; });
    });

    // Now a tally becomes the number of the group's entries in earlier parts.
    const size_t together = rows > 2 ? std::max<size_t>(groups / rows / 16 * 16, 128) : groups + 1;
    sums_.assign(groups / together + 2, {});
    team.share(groups, together, [&](size_t begin, size_t end, int) {
      std::fill(firsts + begin, firsts + end, 0);
      for (size_t part = 0; part < rows; ++part) {
        Place* tallies = row(part);
        for (size_t group = begin; group < end; ++group)
          firsts[group] += std::exchange(tallies[group], firsts[group]);
      }
      Sum sum;
      for (size_t group = begin; group < end; ++group)
        sum.entries += firsts[group], sum.groups += firsts[group] > 0;
      sums_[begin / together + 1] = sum;
    });
    for (size_t at = 1; at < sums_.size(); ++at)
      sums_[at].entries += sums_[at - 1].entries, sums_[at].groups += sums_[at - 1].groups;
    team.share(groups, together, [&](size_t begin, size_t end, int) {
      Sum before = sums_[begin / together];
      for (size_t group = begin; group < end; ++group) {
        const Place own = std::exchange(firsts[group], before.entries);
        if (own) note(before.groups++, group, before.entries);
        before.entries += own;
      }
    });
    firsts[groups] = sums_.back().entries;
    return sums_.back().groups;
  }

  template <class Each>
  void count(Team& team, size_t items, size_t entries, size_t groups, Each each) {
    count(team, items, entries, groups, each, [](auto...) {});
  }

  // Writes `make(values...)` of each entry that was counted to its place.
  template <class Each, class Entry, class Make>
  void place(Team& team, Each each, Entry* sorted, Make make) {
    const Place* firsts = firsts_.data();
    team.share(items_, grain_, [&](size_t begin, size_t end, int) {
      Place* tallies = row(begin / grain_);
      each(begin, end, [&](size_t group, auto... values) {
        sorted[firsts[group] + tallies[group]++] = make(values...);
      });
    });
  }

  // A group's entries end where those of the next begin, and the last one's at `size()`.
  Place first(size_t group) const { return firsts_[group]; }
  Place size() const { return firsts_[groups_]; }

 private:
  static constexpr size_t kEntriesPerPart = 512;
  struct Sum {
    Place entries = 0, groups = 0;
  };

  size_t row_length() const { return (groups_ + 15) / 16 * 16; }  // whole cache lines
  Place* row(size_t part) const { return &tallies_[part * row_length()]; }

  size_t items_ = 0, groups_ = 0, grain_ = 1;
  Buffer<Place> firsts_, tallies_;
  std::vector<Sum> sums_;
};

}  // namespace nearproof
