#include "join.h"

#include <cstring>
#include <numeric>

namespace nearproof {
namespace {

constexpr size_t kRowsTogether = 512;
// The rows whose scattered reads are overlapped.
constexpr size_t kHoppedTogether = 128, kMeasuredTogether = 32;
// The parts of a hop take turns at so many stretches of the lists.
constexpr size_t kStretches = 64;
// Links are sorted by the block of so many rows that they lead to.
constexpr size_t kLinkedBlock = 128;

void flip(std::vector<uint64_t>& bits, size_t at) { bits[at / 64] ^= uint64_t{1} << at % 64; }

// A pool, its row's position, and which of the answers are its.
struct Answered {
  size_t pool, position, answers;
};

// Answers `count` pools. `which(number)` tells them.
template <class Which>
void answer_pools(const Model& model, const JoinedRows& rows, const Pools& pools, size_t count,
                  Which which, int measured, const Answers& answers, int threads) {
  const Kernel& kernel = *model.kernel;
  const Originals& originals = model.originals;
  const int dim = model.projection.dim, taken = std::max(measured, answers.k);
  const Metric metric = model.projection.metric();
  Team team(threads);
  team.share(count, team.grain(count, 8, kRowsTogether), [&](size_t begin, size_t end, int) {
    std::vector<float> queries(kMeasuredTogether * dim), scores(kMeasuredTogether * taken);
    const bool is_wide = originals.element == Element::kFloat64;
    std::vector<double> wide(is_wide ? queries.size() : 0);
    const Batch batch(queries.data(), is_wide ? wide.data() : nullptr);
    std::vector<Originals::Request> requests;
    std::vector<int64_t> keys(taken), sorted(taken);
    for (size_t first = begin; first < end; first += kMeasuredTogether) {
      const size_t together = std::min(kMeasuredTogether, end - first);
      size_t ends[kMeasuredTogether];
      requests.clear();
      for (size_t i = 0; i < together; ++i) {
        const Answered row = which(first + i);
        const int64_t* pool = pools[row.pool];
        for (int at = 0; at < taken && pool[at] != Pools::kFree; ++at) {
          float& score = scores[requests.size()];
          score = metric == Metric::kL2 ? l2_score(score_of(pool[at])) : score_of(pool[at]) / 2;
          requests.push_back({rows.ids[uint32_t(pool[at])], &queries[i * dim], &score});
        }
        ends[i] = requests.size();
      }
      for (size_t i = 0; i < together; ++i) {
        const Answers own = answers.from(which(first + i).answers);
        prefetch_far(own.ids, own.k * sizeof(int64_t));
        prefetch_far(own.distances, own.k * sizeof(float));
      }
      const auto original = [&](size_t at) { return originals.row(rows.ids[which(at).position]); };
      for (size_t i = 0; measured && i < together; ++i) {
        kernel.to_floats(original(first + i), dim, originals.element, &queries[i * dim]);
        if (is_wide) std::memcpy(&wide[i * dim], original(first + i), dim * sizeof(double));
      }
      if (measured) originals.measure(kernel, dim, metric, batch, requests);
      for (size_t i = 0, at = 0; i < together; ++i) {
        if (const size_t next = first + together + i; measured && next < end)
          prefetch_far(original(next), dim * element_bytes(originals.element));
        int held = 0;
        for (; at < ends[i]; ++at) keys[held++] = sort_key(scores[at], requests[at].id);
        kernel.sort_few(keys.data(), held, sorted.data());
        std::fill(sorted.begin() + held, sorted.end(), kNoAnswer);
        const Answers own = answers.from(which(first + i).answers);
        std::copy_n(sorted.begin(), own.k, own.ids);
        const float* query = &queries[i * dim];
        const bool needs_length = measured && metric == Metric::kDot;
        finish_answers(model, needs_length ? std::sqrt(dot(kernel, query, query, dim)) : 1, own);
      }
    }
  });
}

}  // namespace

// A list's own rows each visit it, so their products need to serve only the visitor.
Join::Join(const Model& model, const JoinedRows& rows, int width, int threads)
    : model_(model),
      rows_(rows),
      threads_(threads),
      workers_(threads),
      pools_(*model.kernel, rows.count, width, threads > 1) {
  Team(threads).share(rows.lists(), 16, [&](size_t begin, size_t end, int number) {
    Offers offers(pools_);
    std::vector<uint32_t> own;
    for (size_t list = begin; list < end; ++list) {
      const Range hosts = rows.list(list);
      pools_.clear(hosts.first, hosts.first + hosts.count);
      own.resize(hosts.count);
      std::iota(own.begin(), own.end(), hosts.first);
      workers_[number].scan.run(*model.kernel, rows, hosts, own, PairScan::Serves::kVisitors,
                                offers);
    }
  });
}

void Join::group_visits(float from_depth) {
  if (std::exchange(grouped_from_, from_depth) == from_depth) return;
  const size_t width = rows_.route_width;
  const auto each = [&](size_t begin, size_t end, auto act) {
    for (size_t row = begin; row < end; ++row) {
      for (size_t at = row * width; at < (row + 1) * width && rows_.depths[at] <= depth_; ++at) {
        if (rows_.depths[at] > from_depth) act(rows_.routes[at], uint32_t(row));
      }
    }
  };
  Team team(threads_);
  by_list_.count(team, rows_.count, rows_.count, rows_.lists(), each);
  by_list_.place(team, each, visitors_.reserve(by_list_.size()), std::identity());
}

void Join::scan(float depth) {
  if (!(depth > depth_)) return;
  grouped_from_ = INFINITY;
  group_visits(std::exchange(depth_, depth));
  Team(threads_).share(rows_.lists(), 4, [&](size_t begin, size_t end, int number) {
    Offers offers(pools_);
    for (size_t list = begin; list < end; ++list) {
      workers_[number].scan.run(*model_.kernel, rows_, rows_.list(list), visitors_of(list),
                                PairScan::Serves::kBoth, offers);
    }
  });
}

// A hop reads these links and not the pools, which change meanwhile. Free places hold position 0.
void Join::link(int fanout) {
  group_visits(-INFINITY);
  fanout = std::min(fanout, pools_.width());
  link_width_ = (fanout * 8 / 5 + 7) / 8 * 8;
  links_.reserve(rows_.count * link_width_);
  Team team(threads_);
  team.share(rows_.count, kRowsTogether, [&](size_t begin, size_t end, int) {
    std::fill(&links_[begin * link_width_], &links_[end * link_width_], 0);
    for (size_t row = begin; row < end; ++row) {
      for (int at = 0; at < fanout && pools_[row][at] != Pools::kFree; ++at)
        links_[row * link_width_ + at] = uint32_t(pools_[row][at]);
    }
  });
  link_back(fanout, team);
}

// A row's free places go to the earliest rows that link to it, unless it links to them already.
void Join::link_back(int fanout, Team& team) {
  struct Link {
    uint32_t from, to;
  };
  Buffer<Link> sorted;
  Buffer<uint8_t> counts;
  std::fill_n(counts.reserve(rows_.count), rows_.count, fanout);
  Grouping<uint32_t> by_block;
  // It takes as many links at a time as there are rows, to keep the memory small.
  const size_t step = rows_.count / fanout + 1;
  const size_t blocks = rows_.count / kLinkedBlock + 1;
  for (size_t first = 0; first < rows_.count; first += step) {
    const size_t count = std::min(step, rows_.count - first);
    const auto each = [&](size_t begin, size_t end, auto act) {
      for (uint32_t row = first + begin; row < first + end; ++row) {
        for (uint32_t to : links_of(row).first(fanout)) act(to / kLinkedBlock, Link{row, to});
      }
    };
    by_block.count(team, count, count * fanout, blocks, each);
    by_block.place(team, each, sorted.reserve(count * fanout), std::identity());
    // Most links stay near their rows, so the pieces are of equally many links and not blocks.
    const size_t size = by_block.size();
    const auto block_start = [&](size_t at) {
      return at == 0 ? 0 : by_block.first(sorted[at - 1].to / kLinkedBlock + 1);
    };
    team.share(size, team.grain(size, 256, 1 << 16), [&](size_t begin, size_t end, int) {
      const auto fetch = [&](size_t at) { prefetch(links_of(sorted[at].to).data(), 8 * fanout); };
      look_ahead(block_start(begin), block_start(end), 12, fetch, [&](size_t at) {
        const auto [from, to] = sorted[at];
        if (counts[to] == link_width_) return;
        uint32_t* links = links_of(to).data();
        int known = 0;
        for (int place = 0; place < fanout; ++place) known |= links[place] == from;
        links[counts[to]] = known ? 0 : from;
        counts[to] += !known;
      });
    });
  }
}

// Appends the rows that are two links away and that no scan has paired with this one. Most links go
// both ways, so a pair is left to the earlier of its rows. That passes over free places too.
void Join::gather(size_t row, Range own_list, Worker& worker) const {
  for (uint32_t near : links_of(std::min(row + 3, rows_.count - 1)))
    prefetch_far(links_of(near).data(), 4 * link_width_);
  Range* ranges = worker.ranges.data();
  int range_count = 0, near_count = 0;
  ranges[range_count++] = own_list;
  const size_t width = rows_.route_width;
  for (size_t at = row * width; at < (row + 1) * width && rows_.depths[at] <= depth_; ++at)
    ranges[range_count++] = rows_.list(rows_.routes[at]);
  uint32_t *nears = worker.nears.data(), *reached = worker.reached.data();
  for (uint32_t near : links_of(row)) {
    nears[near_count] = near;
    near_count += near != 0;
  }
  const int count = model_.kernel->reach(links_.data(), link_width_, nears, near_count, row, ranges,
                                         range_count, reached);
  uint64_t* tried = worker.tried.data();
  int fresh = 0;
  for (uint32_t other : std::span(reached, count)) {
    const uint64_t word = tried[other / 64], bit = uint64_t{1} << other % 64;
    tried[other / 64] = word | bit;
    reached[fresh] = other;
    fresh += !(word & bit);
  }
  for (uint32_t other : std::span(reached, fresh)) flip(worker.tried, other);
  worker.candidates.insert(worker.candidates.end(), reached, reached + fresh);
  worker.ends.push_back(worker.candidates.size());
}

void Join::try_pairs(size_t first_row, Worker& worker, Offers& offers) const {
  const size_t lead = 2 + 6144 / rows_.code_bytes, count = worker.candidates.size();
  worker.candidates.resize(count + lead, first_row);
  const uint32_t* candidates = worker.candidates.data();
  uint8_t* query = worker.query.data();
  worker.dots.resize(std::max(worker.dots.size(), count));
  worker.pairs.resize(std::max(worker.pairs.size(), count));
  int32_t* dots = worker.dots.data();
  Offer* pairs = worker.pairs.data();
  size_t row = first_row, begin = 0;
  for (size_t end : worker.ends) {
    const int8_t* code = rows_.code(row);
    for (int j = 0, bytes = rows_.code_bytes; j < bytes; ++j) query[j] = code[j] + 64;
    for (size_t at = begin; at < end; ++at) {
      pairs[at].pool = row;
      prefetch_far(&rows_.scales[candidates[at]], 1);
    }
    model_.kernel->dots(query, rows_.codes, rows_.code_bytes, candidates + begin,
                        candidates + begin + lead, end - begin, dots + begin);
    begin = end, ++row;
  }
  offers.add(count, [&](size_t at) {
    const RowScale &own = rows_.scales[pairs[at].pool], &other = rows_.scales[candidates[at]];
    pools_.prefetch_worst(candidates[at]);
    const float product = dots[at] + other.start[0] + other.start[1];
    const float score = other.bias + own.bias - product * (2 * other.scale) * own.scale;
    const Offer offer{pairs[at].pool, candidates[at], score};
    pairs[at] = offer;
    return offer;
  });
  offers.add(count,
             [&](size_t at) { return Offer{pairs[at].position, pairs[at].pool, pairs[at].score}; });
}

void Join::hop_from(size_t list, Worker& worker, Offers& offers) {
  const Range own = rows_.list(list);
  const auto mark_visitors = [&](bool as_tried) {
    for (uint32_t visitor : visitors_of(list)) {
      uint64_t& word = worker.tried[visitor / 64];
      word = as_tried ? word | uint64_t{1} << visitor % 64 : 0;
    }
  };
  mark_visitors(true);
  for (size_t first = own.first, end = first + own.count; first < end; first += kHoppedTogether) {
    worker.candidates.clear();
    worker.ends.clear();
    for (size_t row = first; row < std::min(first + kHoppedTogether, end); ++row)
      gather(row, own, worker);
    try_pairs(first, worker, offers);
  }
  mark_visitors(false);
}

void Join::hop(int part, int parts) {
  std::vector<uint32_t> lists;
  for (size_t list = 0; list < rows_.lists(); ++list) {
    if (int(list * kStretches / rows_.lists() % parts) == part) lists.push_back(list);
  }
  Team team(threads_);
  team.share(lists.size(), team.grain(lists.size(), 1, 4), [&](size_t begin, size_t end, int at) {
    Worker& worker = workers_[at];
    worker.tried.resize(rows_.count / 64 + 1);
    worker.ranges.resize(rows_.route_width + 1);
    worker.nears.resize(link_width_);
    worker.reached.resize(link_width_ * link_width_ + 16);
    worker.query.resize(rows_.code_bytes);
    Offers offers(pools_);
    for (uint32_t list : std::span(&lists[begin], end - begin)) hop_from(list, worker, offers);
  });
}

void Join::answer(std::span<const uint32_t> positions, int measured, const Answers& answers) const {
  const auto which = [&](size_t at) {
    return positions.empty() ? Answered{at, at, rows_.ids[at]}
                             : Answered{positions[at], positions[at], at};
  };
  const size_t count = positions.empty() ? rows_.count : positions.size();
  answer_pools(model_, rows_, pools_, count, which, measured, answers, threads_);
}

void search_joined_rows(const Model& model, const JoinedRows& rows,
                        std::span<const uint32_t> positions, int threads, const Answers& estimates,
                        const Answers& exact) {
  const size_t count = positions.size();
  Pools pools(*model.kernel, count, exact.k, threads > 1);
  pools.clear(0, count);
  std::vector<PairScan> scans(threads);
  Team team(threads);
  const size_t grain = team.grain(rows.count / kSegmentRows, 1, 8) * kSegmentRows;
  team.share(rows.count, grain, [&](size_t begin, size_t end, int number) {
    Offers offers(pools);
    scans[number].run(*model.kernel, rows, {uint32_t(begin), uint32_t(end - begin)}, positions,
                      PairScan::Serves::kSample, offers);
  });
  const auto which = [&](size_t at) { return Answered{at, positions[at], at}; };
  answer_pools(model, rows, pools, count, which, 0, estimates, threads);
  answer_pools(model, rows, pools, count, which, exact.k, exact, threads);
}

}  // namespace nearproof
