#include "originals.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "buffer.h"

namespace nearproof {
namespace {

// Reads announced to the kernel and not yet collected, for each thread. They keep the disk's queue
// full, and their pages are all the cache that a search needs.
constexpr size_t kReadsInFlight = 256;
constexpr size_t kBytesPrefetched = 6144;
// Rounding in float64 can leave this share of a value as its gap to a parallel vector's.
constexpr double kParallel = 1.5e-15;

template <class A, class B, class Term>
double sum_over(const A* a, const B* b, int dim, Term term) {
  // A row in a mapped file may lie at any address.
  const auto at = []<class T>(const T* values, int j) {
    T value;
    std::memcpy(&value, values + j, sizeof value);
    return double(value);
  };
  double sums[8] = {};
  int j = 0;
  for (; j + 8 <= dim; j += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += term(at(a, j + lane), at(b, j + lane));
  }
  double total = 0;
  for (; j < dim; ++j) total += term(at(a, j), at(b, j));
  return total + ((sums[0] + sums[4]) + (sums[2] + sums[6])) +
         ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

template <class A, class B>
double score_of_pair(const A* query, const B* row, int dim, Metric metric) {
  const auto product = [](double a, double b) { return a * b; };
  if (metric == Metric::kDot) return -sum_over(query, row, dim, product);
  const auto squared_gap = [](double a, double b) { return (a - b) * (a - b); };
  if (metric == Metric::kL2) return sum_over(query, row, dim, squared_gap);
  const double query_square = sum_over(query, query, dim, product);
  const double row_square = sum_over(row, row, dim, product);
  if (query_square == 0 || row_square == 0) return 1;
  const double ratio = std::sqrt(query_square / row_square);
  const auto chord = [=](double a, double b) {
    const double gap = a - ratio * b;
    return gap * gap * (std::abs(gap) > kParallel * std::abs(a));
  };
  return sum_over(query, row, dim, chord) / (2 * query_square);
}

}  // namespace

void Originals::announce([[maybe_unused]] size_t first_id, [[maybe_unused]] size_t rows) const {
#ifdef POSIX_FADV_WILLNEED
  posix_fadvise(file, place(first_id), rows * stride_bytes, POSIX_FADV_WILLNEED);
#endif
}

void Originals::read(size_t id, size_t bytes, void* into) const {
  for (size_t done = 0; done < bytes;) {
    const size_t start = place(id++);
    size_t run = stride_bytes;  // of rows that follow each other in the file too
    for (; done + run < bytes && place(id) == start + run; ++id) run += stride_bytes;
    run = std::min(run, bytes - done);
    ssize_t got;
    do {
      got = pread(file, static_cast<uint8_t*>(into) + done, run, start);
    } while (got < 0 && errno == EINTR);
    if (got != ssize_t(run)) {
      throw std::system_error(got < 0 ? errno : ENODATA, std::generic_category(),
                              "cannot read the original vectors");
    }
    done += run;
  }
}

double Originals::in_doubles(const Kernel& kernel, Batch query, const void* row, int dim,
                             Metric metric) const {
  const auto with = [&](const auto* typed) {
    return query.wide ? score_of_pair(query.wide, typed, dim, metric)
                      : score_of_pair(query.values, typed, dim, metric);
  };
  if (element == Element::kFloat64) return with(static_cast<const double*>(row));
  float values[kMaxDim];
  kernel.to_floats(row, dim, element, values);
  return with(values);
}

void Originals::measure(const Kernel& kernel, int dim, Metric metric, Batch queries,
                        std::span<Request> requests) const {
  const size_t row_bytes = size_t(dim) * element_bytes(element);
  const auto answer = [&](const Request& request, const void* row) {
    *request.result = score(kernel, queries + (request.query - queries.values), row, dim, metric);
  };
  if (memory) {
    return look_ahead(
        0, requests.size(), 1 + kBytesPrefetched / row_bytes,
        [&](size_t i) {
          prefetch_far(row(requests[i].id), row_bytes);
          if (i == 0 || requests[i].query != requests[i - 1].query)
            prefetch(requests[i].query, dim * sizeof(float));
        },
        [&](size_t i) { answer(requests[i], row(requests[i].id)); });
  }
  std::sort(requests.begin(), requests.end(),
            [](const Request& a, const Request& b) { return a.id < b.id; });
  double from_file[kMaxDim];
  look_ahead(
      0, requests.size(), kReadsInFlight, [&](size_t i) { announce(requests[i].id, 1); },
      [&](size_t i) {
        read(requests[i].id, row_bytes, from_file);
        answer(requests[i], from_file);
      });
}

}  // namespace nearproof
