// Working memory that is reused from call to call, since fresh pages cost more than a search.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

namespace nearproof {

template <class T>
class Buffer {
 public:
  // Makes room for `count` elements and for a vector load past the last. Growing loses the
  // contents.
  T* reserve(size_t count) {
    const size_t needed = count * sizeof(T) + kLine;
    if (needed > bytes_) {
      const size_t alignment = needed < kHugePage / 2 ? kLine : kHugePage;
      const size_t bytes = (needed + alignment - 1) / alignment * alignment;
      bytes_ = 0;
      data_.reset();
      data_.reset(static_cast<T*>(std::aligned_alloc(alignment, bytes)));
      if (!data_) throw std::bad_alloc();
      bytes_ = bytes;
#ifdef MADV_HUGEPAGE
      if (alignment == kHugePage) madvise(data_.get(), bytes, MADV_HUGEPAGE);
#endif
    }
    return data();
  }

  T* data() const { return data_.get(); }
  T& operator[](size_t at) const { return data()[at]; }

 private:
  static constexpr size_t kLine = 64, kHugePage = 2 << 20;
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
  size_t bytes_ = 0;
};

inline void prefetch(const void* line) {
  __builtin_prefetch(line);
  asm volatile("");  // or GCC drops calls to a function that only prefetches, as having no effect
}

inline void prefetch(const void* start, size_t bytes) {
  const auto first = reinterpret_cast<uintptr_t>(start);
  for (uintptr_t line = first & ~uintptr_t{63}; line < first + bytes; line += 64) {
    prefetch(reinterpret_cast<const void*>(line));
  }
}

// To the second-level cache, which can wait for more lines at a time: for scattered reads from
// memory, long before they are needed.
inline void prefetch_far(const void* start, size_t bytes) {
  const auto first = reinterpret_cast<uintptr_t>(start);
  for (uintptr_t line = first & ~uintptr_t{63}; line < first + bytes; line += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    asm volatile("");
  }
}

// For an array that is gone through in order: the CPU fetches the rest of a long one by itself.
template <class T>
void prefetch_start(const T* array, size_t count) {
  prefetch(array, std::min<size_t>(count * sizeof(T), 512));
}

// Calls `prepare` on each number in [begin, end), `lead` steps before it calls `finish` on it.
template <class Prepare, class Finish>
void look_ahead(size_t begin, size_t end, size_t lead, Prepare prepare, Finish finish) {
  for (size_t i = begin; i < end + lead; ++i) {
    if (i < end) prepare(i);
    if (i >= begin + lead) finish(i - lead);
  }
}

}  // namespace nearproof
