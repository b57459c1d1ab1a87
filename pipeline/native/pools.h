// Each row's best pairs so far. A pool ends with the best of all that it was offered, so neither
// the order of the offers nor the threads change a result.
#pragma once

#include <atomic>
#include <cfloat>
#include <cmath>
#include <thread>
#include <utility>

#include "shortlists.h"

namespace nearproof {

class Pools {
 public:
  static constexpr int64_t kFree = int64_t{__builtin_bit_cast(int32_t, FLT_MAX)} << 32 | UINT32_MAX;

  // `width` is a multiple of 8. A pool has to be cleared before its first use.
  Pools(const Kernel& kernel, size_t count, int width, bool shared)
      : kernel_(kernel), width_(width), shared_(shared) {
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

  // The last score. It may be a moment old, or the highest there is, which only lets more through.
  float worst(size_t pool) const {
    return std::min(std::atomic_ref(worst_[pool]).load(std::memory_order_relaxed), FLT_MAX);
  }

  void prefetch_worst(size_t pool) const { prefetch(&worst_[pool]); }

  void prefetch_pool(size_t pool) const {
    for (int at = 0; at < width_; at += 8) prefetch(&keys_[pool * width_ + at]);
  }

  // For an empty pool that no other thread is offering to. `keys` has room for twice `count`.
  void fill(size_t pool, int64_t* keys, int count) {
    kernel_.sort_few(keys, count, keys + count);
    std::copy_n(keys + count, std::min(count, width_), &keys_[pool * width_]);
    if (count >= width_) worst_[pool] = std::min(score_of(keys[count + width_ - 1]), FLT_MAX);
  }

  // A pool's last score is its lock too, which thus takes no memory and no cache line of its own.
  void insert(size_t pool, int64_t key) {
    const std::atomic_ref worst(worst_[pool]);
    while (shared_ && worst.exchange(kLocked, std::memory_order_acquire) == kLocked)
      std::this_thread::yield();
    const int64_t last = kernel_.insert_key(&keys_[pool * width_], width_, key);
    worst.store(std::min(score_of(last), FLT_MAX), std::memory_order_release);
  }

 private:
  static constexpr float kLocked = INFINITY;

  const Kernel& kernel_;
  const int width_;
  const bool shared_;
  Buffer<int64_t> keys_;
  Buffer<float> worst_;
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
