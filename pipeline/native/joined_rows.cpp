#include "joined_rows.h"

namespace nearproof {
namespace {

// Both sides of a product have this code, and its square is under 2^15 (see kQueryHalfNorm).
constexpr float kJoinHalfNorm = 180;

}  // namespace

void code_joined_rows(const Model& model, const JoinedRows& rows, size_t first_id,
                      std::span<const uint32_t> positions) {
  const Kernel& kernel = *model.kernel;
  const int dim = model.projection.dim, padded = (dim + 7) / 8 * 8;
  const float* mean = model.projection.mean;
  const float mean_squared = dot(kernel, mean, mean, dim);
  std::vector<float> values(padded);
  for (size_t at = 0; at < positions.size(); ++at) {
    if (at + 4 < positions.size()) {
      prefetch_far(rows.code(positions[at + 4]), rows.code_bytes);
      prefetch(&rows.scales[positions[at + 4]]);
    }
    kernel.to_floats(model.originals.row(first_id + at), dim, model.originals.element,
                     values.data());
    const bool lacks_length =
        model.projection.normalises && normalise(kernel, values.data(), dim) == 0;
    for (int j = 0; j < dim; ++j) values[j] -= mean[j];
    int8_t* code = rows.code(positions[at]);
    const Quantized quantized = kernel.quantize(values.data(), padded, 63, kJoinHalfNorm, code);
    std::fill(code + padded, code + rows.code_bytes, 0);
    const ScanQuery scan = scan_query(code, quantized, Coding::kBytes);
    const float bias = model.projection.metric() != Metric::kDot
                           ? quantized.squared_norm + lacks_length
                           : -2 * dot(kernel, values.data(), mean, dim) - mean_squared;
    rows.scales[positions[at]] = {scan.scale, bias, {scan.start[0], scan.start[1]}};
  }
}

// A free place scores infinity.
const uint8_t* PairScan::lay_out(const Kernel& kernel, const JoinedRows& rows, Range hosts) {
  const size_t stride = block_bytes(Coding::kBytes, rows.dim);
  uint8_t* block = blocks_.reserve(kSegmentRows / kBlockRows * stride + 8 * kLineBytes);
  for (uint32_t start = 0; start < hosts.count; start += kBlockRows, block += stride) {
    const uint32_t first = hosts.first + start;
    const int count = std::min<uint32_t>(kBlockRows, hosts.count - start);
    kernel.lay_out(rows.code(first), rows.code_bytes, count, rows.dim, block + sizeof(BlockHeader));
    auto& header = *reinterpret_cast<BlockHeader*>(block);
    for (int place = 0; place < kBlockRows; ++place) {
      header.bias[place] = place < count ? rows.scales[first + place].bias : INFINITY;
      header.scale[place] = place < count ? 2 * rows.scales[first + place].scale : 0;
    }
  }
  return blocks_.data();
}

void PairScan::run(const Kernel& kernel, const JoinedRows& rows, Range hosts,
                   std::span<const uint32_t> visitors, Serves serves, Offers& offers) {
  if (visitors.empty() || hosts.count == 0) return;
  for (; hosts.count > kSegmentRows; hosts.first += kSegmentRows, hosts.count -= kSegmentRows)
    run(kernel, rows, {hosts.first, kSegmentRows}, visitors, serves, offers);

  Pools& pools = offers.pools();
  const auto pool_of = [&](size_t at) { return serves == Serves::kSample ? at : visitors[at]; };
  alignas(64) float scores[kMaxScanWidth][kSegmentRows], bounds[kSegmentRows];
  uint16_t unused_hits[kMaxScanWidth * kSegmentRows / kBlockRows];
  ScanQuery group[kMaxScanWidth];
  const int blocks = (hosts.count + kBlockRows - 1) / kBlockRows;
  ScanJob job{lay_out(kernel, rows, hosts),
              blocks,
              rows.dim,
              group,
              0,
              scores[0],
              unused_hits,
              kSegmentRows,
              nullptr,
              0};
  // The next stretch is mostly the next to be scanned.
  const size_t scans = (visitors.size() + kernel.byte_width - 1) / kernel.byte_width;
  const size_t lines = blocks * (rows.dim / 8), end = hosts.first + hosts.count;
  job.ahead = reinterpret_cast<const uint8_t*>(rows.code(end));
  const size_t bytes_ahead = std::min<size_t>(hosts.count, rows.count - end) * rows.code_bytes;
  job.ahead_step = std::min<size_t>(bytes_ahead / (scans * lines), kLineBytes);
  std::fill_n(bounds, blocks * kBlockRows, -INFINITY);
  scores_.reserve(kMaxScanWidth * kSegmentRows);
  places_.reserve(kMaxScanWidth * kSegmentRows);

  for (size_t done = 0; done < visitors.size(); done += kernel.byte_width) {
    job.query_count = std::min<size_t>(kernel.byte_width, visitors.size() - done);
    for (int i = 0; i < job.query_count; ++i) {
      const uint32_t visitor = visitors[done + i];
      const RowScale& own = rows.scales[visitor];
      group[i] = {rows.code(visitor), {own.start[0], own.start[1]},   own.scale,
                  own.bias,           pools.worst(pool_of(done + i)), 0};
      const size_t next = done + i + kernel.byte_width;
      if (next >= visitors.size()) continue;
      prefetch_far(rows.code(visitors[next]), rows.dim);
      prefetch(&rows.scales[visitors[next]]);
      pools.prefetch_worst(pool_of(next));
    }
    kernel.scan_bytes(job);
    job.ahead += job.ahead_step * lines;
    if (serves == Serves::kBoth && done % (4 * kernel.byte_width) == 0) {
      for (uint32_t row = 0; row < hosts.count; ++row) bounds[row] = pools.worst(hosts.first + row);
    }
    // An empty pool would be offered every row. One of the best may be the visitor itself.
    for (int i = 0; i < job.query_count; ++i) {
      if (group[i].threshold < FLT_MAX) continue;
      group[i].threshold =
          std::min(FLT_MAX, kernel.rough_cut(scores[i], blocks * kBlockRows, pools.width() + 1));
    }
    const int picked = kernel.pick_pairs(job, bounds, scores_.data(), places_.data());
    const float* picked_scores = scores_.data();
    const uint32_t* places = places_.data();
    // A short list's own rows get all their first pairs at once.
    if (serves == Serves::kVisitors && hosts.count == visitors.size()) {
      int64_t keys[2 * kSegmentRows];
      for (int i = 0, at = 0; i < job.query_count; ++i) {
        int count = 0;
        for (; at < picked && int(places[at] / kSegmentRows) == i; ++at) {
          const uint32_t host = hosts.first + places[at] % kSegmentRows;
          keys[count] = sort_key(picked_scores[at], host);
          count += host != visitors[done + i];
        }
        pools.fill(visitors[done + i], keys, count);
      }
      continue;
    }
    offers.add(picked, [&](size_t at) {
      const size_t number = done + places[at] / kSegmentRows;
      const uint32_t host = hosts.first + places[at] % kSegmentRows;
      const float score = host == visitors[number] ? INFINITY : picked_scores[at];
      return Offer{uint32_t(pool_of(number)), host, score};
    });
    offers.add(serves == Serves::kBoth ? picked : 0, [&](size_t at) {
      const uint32_t host = hosts.first + places[at] % kSegmentRows;
      return Offer{host, visitors[done + places[at] / kSegmentRows], picked_scores[at]};
    });
  }
}

}  // namespace nearproof
