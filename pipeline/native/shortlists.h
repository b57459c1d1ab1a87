// The best candidates of each query in a batch.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "buffer.h"
#include "kernels/kernel.h"

namespace nearproof {

// Candidates in no order, with room for a vector load past the last.
struct Candidates {
  float* scores;
  uint32_t* ids;
  int count;
};

// A score and an id as one number that sorts by score, then by id.
inline int64_t sort_key(float score, uint32_t id) {
  const auto bits = __builtin_bit_cast(int32_t, score + 0.0f);
  return int64_t(bits < 0 ? bits ^ INT32_MAX : bits) << 32 | id;
}

inline float score_of(int64_t key) {
  const auto bits = int32_t(key >> 32);
  return __builtin_bit_cast(float, bits < 0 ? bits ^ INT32_MAX : bits);
}

// Leaves the `max_size` best, a tie going to the lower id.
void keep_best(const Kernel& kernel, Candidates& candidates, int max_size);

// Each query ends with the candidates that score within its margin of its `rank`-th best, or the
// `max_size` best of these. That does not depend on the order of arrival, so neither on the
// threads.
class Shortlists {
 public:
  // One cache line for all that a visit to a list needs to know of a query.
  struct alignas(64) Query {
    ScanQuery scan;  // its offset is not used
    float margin;
    float pivot;  // at least the `rank`-th best score
    int count;
    int trimmed;                        // the count when the threshold was last brought down
    std::atomic<bool> is_held = false;  // by a thread that is offering to it
    bool has_mail = false;
  };

  static size_t bytes_per_query(int max_size) { return sizeof(Query) + capacity_for(max_size) * 8; }

  void reset(const Kernel& kernel, size_t queries, int rank, int max_size);
  void open(size_t query, const ScanQuery& scan, float margin);

  // Takes the segment's hits. With `shared`, other threads may offer to the same query. None waits
  // for another: hits that find the shortlist held are left as mail, which `close` takes in.
  void offer(size_t query, const Segment& segment, bool shared);

  // Brings the query's threshold down to about what its candidates allow, and returns its pivot.
  float tighten(size_t query);
  Candidates close(size_t query);

  // The worst score of a query that has at least `fewest` candidates, or else the largest float.
  float worst(size_t query, int fewest) const;

  // Whether a closed shortlist had room for less than half of its margin.
  bool is_crowded(size_t number) const {
    const Query& query = queries_[number];
    return query.count == max_size_ && query.scan.threshold < query.pivot + query.margin / 2;
  }

  // What a scan needs of a query. Its threshold may be a moment old, which only lets more through.
  void prepare_scan(size_t query, float offset, ScanQuery& into) const {
    ScanQuery& from = queries_[query].scan;
    __builtin_memcpy(&into, &from, offsetof(ScanQuery, offset));
    into.offset = offset;
    into.threshold = peek(from.threshold);
    into.place = 0;
  }

  const Query& operator[](size_t query) const { return queries_[query]; }

  void prefetch_end(size_t query) const {
    const size_t end = query * capacity_ + peek(queries_[query].count);
    prefetch(&scores_[end]);
    prefetch(&ids_[end]);
  }

  void prefetch_candidates(size_t query) const {
    const Candidates held = candidates(query);
    prefetch(held.scores, held.count * sizeof(float));
    prefetch(held.ids, held.count * sizeof(uint32_t));
  }

 private:
  // Sort keys by query. Two threads seldom meet at a query, so one box serves all.
  struct Mail {
    std::mutex mutex;
    std::map<size_t, std::vector<int64_t>> keys;
  };

  // For the fields that are written by a query's holder, and read by others too.
  template <class T>
  static T peek(T& field) {
    return std::atomic_ref(field).load(std::memory_order_relaxed);
  }
  template <class T>
  static void publish(T& field, T value) {
    std::atomic_ref(field).store(value, std::memory_order_relaxed);
  }

  // An odd number of cache lines, so that the queries spread over all the cache's sets.
  static size_t capacity_for(int max_size) { return ((2 * size_t(max_size) + 47) / 16 | 1) * 16; }

  Candidates candidates(size_t query) const {
    return {&scores_[query * capacity_], &ids_[query * capacity_], queries_[query].count};
  }

  float bound(Query& query, const float* scores, int count, bool exactly) const;
  void trim(size_t query, bool exactly);
  void take(size_t query, const Segment& segment);
  void post(size_t query, const Segment& segment);
  void deliver(size_t query);

  const Kernel* kernel_ = nullptr;
  int rank_ = 0, max_size_ = 0;
  size_t capacity_ = 0;
  Buffer<Query> queries_;
  Buffer<float> scores_;
  Buffer<uint32_t> ids_;
  std::unique_ptr<Mail> mail_ = std::make_unique<Mail>();
};

}  // namespace nearproof
