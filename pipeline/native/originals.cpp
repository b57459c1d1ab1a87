#include "originals.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <system_error>

#include "buffer.h"
#include "projection.h"

namespace nearproof {
namespace {

// Reads announced to the kernel and not yet collected, for each thread. They keep the disk's queue
// full, and their pages are all the cache that a search needs.
constexpr size_t kReadsInFlight = 256;
constexpr size_t kBytesPrefetched = 6144;

}  // namespace

void Originals::announce([[maybe_unused]] size_t first_id, [[maybe_unused]] size_t rows) const {
#ifdef POSIX_FADV_WILLNEED
  posix_fadvise(file, offset_bytes + first_id * stride_bytes, rows * stride_bytes,
                POSIX_FADV_WILLNEED);
#endif
}

void Originals::read(size_t id, size_t bytes, void* into) const {
  ssize_t got;
  do {
    got = pread(file, into, bytes, offset_bytes + id * stride_bytes);
  } while (got < 0 && errno == EINTR);
  if (got != ssize_t(bytes)) {
    throw std::system_error(got < 0 ? errno : ENODATA, std::generic_category(),
                            "cannot read the original vectors");
  }
}

float Originals::inverse_length(const Kernel& kernel, const void* row, int dim) const {
  float values[kMaxDim];
  kernel.to_floats(row, dim, element, values);
  return inverse_of(std::sqrt(dot(kernel, values, values, dim)));
}

void Originals::measure(const Kernel& kernel, int dim, Metric metric,
                        std::span<Request> requests) const {
  const size_t row_bytes = size_t(dim) * element_bytes(element);
  const auto answer = [&](const Request& request, const void* row) {
    *request.result = score(kernel, request.query, row, dim, metric);
  };
  const auto place = [&](const Request& request) {
    return offset_bytes + request.id * stride_bytes;
  };
  if (memory) {
    return look_ahead(
        0, requests.size(), 1 + kBytesPrefetched / row_bytes,
        [&](size_t i) {
          prefetch_far(memory + place(requests[i]), row_bytes);
          if (i == 0 || requests[i].query != requests[i - 1].query)
            prefetch(requests[i].query, dim * sizeof(float));
        },
        [&](size_t i) { answer(requests[i], memory + place(requests[i])); });
  }
  std::sort(requests.begin(), requests.end(),
            [](const Request& a, const Request& b) { return a.id < b.id; });
  float row[kMaxDim];
  look_ahead(
      0, requests.size(), kReadsInFlight, [&](size_t i) { announce(requests[i].id, 1); },
      [&](size_t i) {
        read(requests[i].id, row_bytes, row);
        answer(requests[i], row);
      });
}

}  // namespace nearproof
