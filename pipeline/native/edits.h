// The loops that change an index in place. None of them allocates much or fails, so that several
// can follow each other as one change. They copy entries without knowing their coding.
#pragma once

#include <span>

#include "build.h"

namespace nearproof {

// Blocks as 32-bit words, of which each entry owns every 16th. A slot is `block * 16 + place`.
struct Entries {
  uint32_t* words;
  size_t blocks;
  size_t words_each;

  uint32_t* operator[](size_t slot) const {
    return words + slot / kBlockRows * kBlockRows * words_each + slot % kBlockRows;
  }
  BlockHeader& header(size_t slot) const {
    return *reinterpret_cast<BlockHeader*>((*this)[slot - slot % kBlockRows]);
  }
  uint32_t& row(size_t slot) const { return header(slot).id[slot % kBlockRows]; }
};

struct EditedLists {
  Entries entries;
  std::span<const int64_t> starts;
  uint32_t* sizes;

  size_t first(size_t list) const { return starts[list] * kBlockRows; }
};

// Writes each row's lists, the nearer first, over kNowhere. False if a row has too many entries.
bool find_homes(const EditedLists& lists, int assignments, uint32_t* homes);

// In the `touched` lists, the row `from[i]` becomes `to[i]`. If that is kNowhere, the list's last
// entry takes its place. `from` ascends.
void rename_entries(const EditedLists& lists, std::span<const uint32_t> touched,
                    std::span<const uint32_t> from, const uint32_t* to);

// Copies, and gives the source's pages back to the system as it goes. So an array that moves into
// fresh memory is never resident twice. The source is of no use afterwards.
void move_bytes(std::span<uint8_t> from, uint8_t* to);

// Moves each list to its new start: in the same blocks, or in fresh ones as `move_bytes` does.
void move_lists(const EditedLists& lists, const Entries& into, const int64_t* starts);

// Appends the entry in slot i of `staged` to the list `homes[i]`, unless that is kNowhere.
void append_entries(const EditedLists& lists, const Entries& staged,
                    std::span<const uint32_t> homes);

// A hash table of row numbers by their ids, with linear probing. It always has a kNowhere left.
struct IdTable {
  std::span<uint32_t> cells;
  const int64_t* ids;

  uint32_t find(int64_t id) const;
  void insert(uint32_t row) const;
  void erase(uint32_t row) const;

 private:
  size_t home(int64_t id) const;
  size_t next(size_t at) const { return at + 1 == cells.size() ? 0 : at + 1; }
};

}  // namespace nearproof
