// Each row's best pairs so far. A pool ends with the best of all that it was offered, so neither
// the order of the offers nor the threads change a result.
#pragma once

#include <cfloat>
#include <utility>
#include <vector>

#include "shortlists.h"

namespace nearproof {

class Pools {
 public:
  static constexpr int64_t kFree = int64_t{__builtin_bit_cast(int32_t, FLT_MAX)} << 32 | UINT32_MAX;

  // `width` is a multiple of 8. A pool has to be cleared before its first use.
  Pools(const Kernel& kernel, size_t count, int width, bool shared)
      : kernel_(kernel), width_(width), locks_(shared ? count : 0) {
    keys_.reserve(count * width);
    worst_.reserve(count);
  }

  void clear(size_t begin, size_t end) {
    std::fill(&keys_[begin * width_], &keys_[end * width_], kFree);
    std::fill(&worst_[begin], &worst_[end], FLT_MAX);
  }

  int width() const { return width_; }

  // Sorted keys, of scores and positions.
  const int64_t* operator[](size_t pool) const { return &keys_[pool * width_]; }

  // The last score. It may be a moment old, which only lets more through.
  float worst(size_t pool) const {
    return std::atomic_ref(worst_[pool]).load(std::memory_order_relaxed);
  }

  void prefetch_worst(size_t pool) const { prefetch(&worst_[pool]); }

  void prefetch_pool(size_t pool) const {
    for (int at = 0; at < width_; at += 8) prefetch(&keys_[pool * width_ + at]);
    if (!locks_.empty()) prefetch(&locks_[pool]);
  }

  // For an empty pool that no other thread is offering to. `keys` has room for twice `count`.
  void fill(size_t pool, int64_t* keys, int count) {
    kernel_.sort_few(keys, count, keys + count);
    std::copy_n(keys + count, std::min(count, width_), &keys_[pool * width_]);
    if (count >= width_) worst_[pool] = score_of(keys[count + width_ - 1]);
  }

  void insert(size_t pool, int64_t key) {
    if (!locks_.empty()) locks_[pool].lock();
    const int64_t last = kernel_.insert_key(&keys_[pool * width_], width_, key);
    std::atomic_ref(worst_[pool]).store(score_of(last), std::memory_order_relaxed);
    if (!locks_.empty()) locks_[pool].unlock();
  }

 private:
  const Kernel& kernel_;
  const int width_;
  Buffer<int64_t> keys_;
  Buffer<float> worst_;
  std::vector<SpinLock> locks_;
};

struct Offer {
  uint32_t pool, position;
  float score;
};

// One thread's offers. They wait until there are enough for their pools to be fetched together.
class Offers {
 public:
  explicit Offers(Pools& pools) : pools_(pools) {}
  Offers(const Offers&) = delete;
  ~Offers() { flush(); }

  Pools& pools() const { return pools_; }

  // Takes `offer(0)` to `offer(count - 1)`.
  template <class Make>
  void add(size_t count, Make offer) {
    for (size_t at = 0; at < count;) {
      size_t held = count_;
      for (const size_t end = std::min(count, at + kMost - held); at < end; ++at) {
        const Offer made = offer(at);
        const bool is_wanted = made.score <= pools_.worst(made.pool);
        waiting_[held] = made;
        held += is_wanted;
      }
      count_ = held;
      if (held > kMost / 2) flush();
    }
  }

  void flush() {
    look_ahead(
        0, std::exchange(count_, 0), 12,
        [&](size_t at) { pools_.prefetch_pool(waiting_[at].pool); },
        [&](size_t at) {
          pools_.insert(waiting_[at].pool, sort_key(waiting_[at].score, waiting_[at].position));
        });
  }

 private:
  static constexpr size_t kMost = 512;

  Pools& pools_;
  size_t count_ = 0;
  Offer waiting_[kMost];
};

}  // namespace nearproof
