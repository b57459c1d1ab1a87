// The threads of one call, and how they share its work.
#pragma once

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "crew.h"

namespace nearproof {

// The caller is worker 0. No work waits for a thread that has yet to start or wake: whoever is
// there does it.
class Team {
 public:
  // A team of one wakes no thread.
  explicit Team(int size = 1)
      : size_(size), stretches_(size > 1 ? size : 0), crew_(size > 1 ? Crew::borrow() : nullptr) {}

  int size() const { return size_; }

  // A length from `least` to `most` for pieces of `count`: short enough that the workers finish
  // together, and in any case that each can have one. Where it can, each has equally many.
  size_t grain(size_t count, size_t least, size_t most) const {
    if (size_ == 1) return most;
    const size_t each = std::clamp<size_t>(count / (least * size_), 1, 16);
    return std::min(1 + count / (each * size_), most);
  }

  // Calls `work(begin, end, worker)` on pieces of [0, count), each at most `grain` long. A worker
  // starts on a stretch of its own, so that it meets the same data in each call. Then it helps
  // with the others' from their far ends, where it is least in their way.
  template <class Work>
  void share(size_t count, size_t grain, Work&& work) {
    const size_t pieces = (count + grain - 1) / grain;
    const auto do_piece = [&](size_t piece, int worker) {
      work(piece * grain, std::min(count, (piece + 1) * grain), worker);
    };
    if (size_ > 1 && pieces > 1) return share_pieces(pieces, do_piece);
    for (size_t piece = 0; piece < pieces; ++piece) do_piece(piece, 0);
  }

 private:
  struct alignas(128) Stretch {
    size_t front;  // only its owner takes from here
    std::atomic<size_t> back;
    std::atomic<ptrdiff_t> left;
  };

  void share_pieces(size_t pieces, const std::function<void(size_t, int)>& do_piece);

  const int size_;
  std::vector<Stretch> stretches_;
  Crew::Borrowed crew_;
};

}  // namespace nearproof
