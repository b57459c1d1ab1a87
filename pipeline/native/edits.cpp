#include "edits.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

namespace nearproof {
namespace {

void copy_entry(const uint32_t* from, uint32_t* to, size_t words) {
  for (size_t word = 0; word < words; ++word) to[word * kBlockRows] = from[word * kBlockRows];
}

// Gives back an array's whole huge pages, from its start on.
class Vacating {
 public:
  static constexpr uintptr_t kStepBytes = 2 << 20;

  explicit Vacating(const void* start) : done_((uintptr_t(start) + kStepBytes - 1) & -kStepBytes) {}

  void up_to(const void* place) {
    const uintptr_t end = uintptr_t(place) & -kStepBytes;
    if (end <= done_) return;
    madvise(reinterpret_cast<void*>(done_), end - done_, MADV_DONTNEED);
    done_ = end;
  }

 private:
  uintptr_t done_;
};

}  // namespace

bool find_homes(const EditedLists& lists, int assignments, uint32_t* homes) {
  const Entries& entries = lists.entries;
  const auto each_entry = [&](auto visit) {
    for (uint32_t list = 0; list < lists.starts.size(); ++list) {
      for (size_t slot = lists.first(list), end = slot + lists.sizes[list]; slot < end; ++slot)
        visit(list, slot, homes + size_t(entries.row(slot)) * assignments);
    }
  };
  // An entry's scale tells the length of its residual.
  const auto scale = [&](size_t slot) { return entries.header(slot).scale[slot % kBlockRows]; };
  bool fits = true;
  each_entry([&](uint32_t, size_t slot, uint32_t* own) {
    fits = fits && own[assignments - 1] == kNowhere;
    const bool is_nearer = own[0] == kNowhere || scale(slot) < scale(own[0]);
    own[assignments - 1] = is_nearer ? own[0] : slot;
    if (is_nearer) own[0] = slot;
  });
  std::vector<uint32_t> owners(entries.blocks);
  uint32_t* end = homes;
  each_entry([&](uint32_t list, size_t slot, uint32_t* own) {
    owners[slot / kBlockRows] = list;
    end = std::max(end, own + assignments);
  });
  for (uint32_t* home = homes; home < end; ++home) {
    if (*home != kNowhere) *home = owners[*home / kBlockRows];
  }
  return fits;
}

void rename_entries(const EditedLists& lists, std::span<const uint32_t> touched,
                    std::span<const uint32_t> from, const uint32_t* to) {
  // Most entries stay, and one bit says so sooner than a binary search.
  constexpr uint32_t kBits = 1 << 20;
  const uint32_t bits = std::min<size_t>(std::bit_ceil(64 * from.size() + 64), kBits);
  uint64_t maybe[kBits / 64];
  std::fill_n(maybe, bits / 64, 0);
  for (uint32_t row : from) maybe[(row & (bits - 1)) / 64] |= uint64_t{1} << row % 64;

  const Entries& entries = lists.entries;
  for (uint32_t list : touched) {
    const size_t first = lists.first(list);
    // From the end, so that the entry that fills a hole has had its turn.
    for (size_t slot = first + lists.sizes[list]; slot-- > first;) {
      uint32_t& row = entries.row(slot);
      if (!(maybe[(row & (bits - 1)) / 64] >> row % 64 & 1)) continue;
      const auto found = std::ranges::lower_bound(from, row);
      if (found == from.end() || *found != row) continue;
      row = to[found - from.begin()];
      if (row != kNowhere) continue;
      uint32_t* last = entries[first + --lists.sizes[list]];
      copy_entry(last, entries[slot], entries.words_each);
      for (size_t word = 0; word < entries.words_each; ++word) last[word * kBlockRows] = 0;
    }
  }
}

void move_bytes(std::span<uint8_t> from, uint8_t* to) {
  Vacating source(from.data());
  for (size_t at = 0, bytes; at < from.size(); at += bytes) {
    bytes = std::min<size_t>(Vacating::kStepBytes, from.size() - at);
    std::memcpy(to + at, from.data() + at, bytes);
    source.up_to(from.data() + at + bytes);
  }
}

void move_lists(const EditedLists& lists, const Entries& into, const int64_t* starts) {
  const size_t count = lists.starts.size(), block_words = kBlockRows * into.words_each;
  const auto used = [&](size_t list) { return (lists.sizes[list] + kBlockRows - 1) / kBlockRows; };
  const auto move = [&](size_t list) {
    std::memmove(into.words + starts[list] * block_words, lists.entries[lists.first(list)],
                 used(list) * block_words * sizeof(uint32_t));
  };
  const auto clear_spare = [&](size_t list) {
    const size_t end = list + 1 < count ? starts[list + 1] : into.blocks;
    std::fill(into.words + (starts[list] + used(list)) * block_words,
              into.words + end * block_words, 0);
  };
  if (into.words != lists.entries.words) {
    Vacating source(lists.entries.words);
    for (size_t list = 0; list < count; ++list) {
      source.up_to(lists.entries[lists.first(list)]);
      move(list);
      clear_spare(list);
    }
    return;
  }
  for (size_t list = 0; list < count; ++list) {
    if (starts[list] < lists.starts[list]) move(list);
  }
  for (size_t list = count; list-- > 0;) {
    if (starts[list] > lists.starts[list]) move(list);
  }
  // What is left behind would keep a row's code in saved files after its removal.
  const auto has_moved = [&](size_t at) { return at < count && starts[at] != lists.starts[at]; };
  for (size_t list = 0; list < count; ++list) {
    if (has_moved(list) || has_moved(list + 1)) clear_spare(list);
  }
}

void append_entries(const EditedLists& lists, const Entries& staged,
                    std::span<const uint32_t> homes) {
  for (size_t slot = 0; slot < homes.size(); ++slot) {
    const uint32_t list = homes[slot];
    if (list == kNowhere) continue;
    copy_entry(staged[slot], lists.entries[lists.first(list) + lists.sizes[list]++],
               staged.words_each);
  }
}

size_t IdTable::home(int64_t id) const {
  uint64_t mixed = uint64_t(id) * 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
  return (mixed >> 32) * cells.size() >> 32;
}

uint32_t IdTable::find(int64_t id) const {
  size_t at = home(id);
  while (cells[at] != kNowhere && ids[cells[at]] != id) at = next(at);
  return cells[at];
}

void IdTable::insert(uint32_t row) const {
  size_t at = home(ids[row]);
  while (cells[at] != kNowhere) at = next(at);
  cells[at] = row;
}

// The later rows of the run move up where they may, so that no mark has to stay behind.
void IdTable::erase(uint32_t row) const {
  size_t hole = home(ids[row]);
  while (cells[hole] != row && cells[hole] != kNowhere) hole = next(hole);
  for (size_t at = next(hole); cells[at] != kNowhere; at = next(at)) {
    const size_t wanted = home(ids[cells[at]]);
    const bool stays = hole < at ? hole < wanted && wanted <= at : hole < wanted || wanted <= at;
    if (stays) continue;
    cells[hole] = cells[at];
    hole = at;
  }
  cells[hole] = kNowhere;
}

}  // namespace nearproof
