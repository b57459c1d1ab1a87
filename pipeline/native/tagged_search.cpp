#include "tagged_search.h"

#include <bit>
#include <cfloat>
#include <cstring>
#include <numeric>

#include "team.h"

namespace nearproof {
namespace {

// Queries that are prepared and reranked together, and the most that go through a tag's rows
// together.
constexpr size_t kUsualTile = 16, kLargestTile = 256;
constexpr size_t kFewestOnAThread = 16;
constexpr int kFewMeasured = 96;
// Codes that stay in the second-level cache while the queries of a tile pass over them.
constexpr size_t kBandBytes = 384 << 10;
// Rows that are listed before they are scored.
constexpr size_t kListed = 4 * kSegmentRows;
// Choosing a round's cells costs about as much as scoring so many rows.
constexpr double kRowsPerRound = 128;
// However quiet a round is, it is taken to have found this share of what the one before did.
constexpr float kFastestDecay = 0.25f;

struct TaggedJob {
  const Model& model;
  const Cells& cells;
  const TaggedRows& tagged;
  const TaggedPlan& plan;
  Batch vectors;
  QueryTags tags;
  Answers answers;

  size_t pool_size() const { return (2 * size_t(plan.shortlist) + kSegmentRows + 31) / 16 * 16; }
  const float* vector(size_t query) const { return vectors.values + query * model.projection.dim; }
};

// One thread's share of the work.
class alignas(64) TaggedWorker {
 public:
  // Answers these queries, among which those with the same tags are together.
  void run(const TaggedJob& job, Numbers queries);

  Work work;

 private:
  struct Query {
    Candidates held;
    float threshold = FLT_MAX;
    int measured = 0;
    double bounds = 0;  // the sum of those of the measured candidates
    float slack = 0;
    float length = 0;
    bool stopped_early = false;
    // Of its rounds:
    size_t runs = 0, rows = 0;
    size_t judged_rows = 0;  // the rows seen when the witnesses were noted
    float replaced = 0;      // the share of them that its last round is taken to have replaced
    const uint32_t *next = nullptr, *end = nullptr;  // the runs left of this round
  };

  void prepare(Numbers tile);
  void search(size_t begin, size_t end);
  bool takes_all(size_t wanted) const { return 4 * wanted > 3 * matches_.size(); }
  void choose_runs(size_t slot, size_t place, size_t wanted);
  void visit(size_t slot, uint32_t last_run);
  void score(size_t slot, int segment, size_t count);
  void trim(Query& query) const;
  int cells_up_to(const Candidates& held, float worst) const;
  bool has_settled(Query& query, float* witnesses);
  void request(size_t slot, const float* vector, float bound);
  void measure();
  void rerank(Numbers tile);

  const TaggedJob* job_ = nullptr;
  const Kernel* kernel_ = nullptr;
  Matches matches_;
  size_t run_stride_ = 0;
  std::vector<Query> queries_;
  std::vector<uint32_t> active_;
  std::vector<Originals::Request> requests_;
  std::vector<int64_t> keys_;
  Buffer<RowQuery> coded_;
  Buffer<int8_t> codes_;
  Buffer<float> scratch_, offsets_, scores_, run_scores_, witnesses_, listed_offsets_;
  Buffer<uint32_t> entries_, chosen_, listed_;
  Buffer<uint64_t> visited_, marks_;
};

void TaggedWorker::prepare(Numbers tile) {
  const Cells& cells = job_->cells;
  const size_t count = tile.size(), pool = job_->pool_size(), bytes = cells.query_bytes();
  coded_.reserve(count), codes_.reserve(count * bytes), offsets_.reserve(count * cells.count());
  scores_.reserve(count * pool), entries_.reserve(count * pool);
  queries_.clear();
  const size_t width = std::min(kernel_->nibble_width, kernel_->byte_width);
  for (size_t first = 0; first < count; first += width) {
    const float* vectors[kMaxScanWidth];
    const size_t size = std::min(width, count - first);
    for (size_t slot = first; slot < first + size; ++slot) {
      vectors[slot - first] = job_->vector(tile[slot]);
      prefetch(vectors[slot - first], job_->model.projection.dim * sizeof(float));
      queries_.push_back({{&scores_[slot * pool], &entries_[slot * pool], 0}});
    }
    cells.prepare(*kernel_, {vectors, size}, job_->plan.standard_errors, &coded_[first],
                  &codes_[first * bytes], &offsets_[first * cells.count()], scratch_);
  }
  work.centroids += count * cells.count();
}

void TaggedWorker::trim(Query& query) const {
  if (query.held.count < job_->plan.shortlist) return;
  keep_best(*kernel_, query.held, job_->plan.shortlist);
  query.threshold = *std::max_element(query.held.scores, query.held.scores + query.held.count);
}

// Scores the rows that have been listed.
void TaggedWorker::score(size_t slot, int segment, size_t count) {
  if (count == 0) return;
  Query& query = queries_[slot];
  const Postings& postings = *job_->tagged.segments[segment];
  const int bytes = job_->cells.row_bytes();
  std::fill_n(&listed_[count], kBlockRows + kRowsAhead, listed_[count - 1]);
  std::fill_n(&listed_offsets_[count], kBlockRows, 0.0f);
  for (int at = 0; at < kRowsAhead; ++at) {
    prefetch(postings.codes + size_t(listed_[at]) * bytes, bytes);
    prefetch(postings.footers + listed_[at]);
  }
  Candidates& held = query.held;
  for (size_t at = 0; at < count; at += kSegmentRows) {
    const int size = std::min<size_t>(kSegmentRows, count - at);
    held.count += kernel_->score_rows(
        {postings.codes, bytes, postings.footers, &listed_[at], &listed_offsets_[at], size,
         matches_.first_entry(segment), coded_[slot], query.threshold},
        held.scores + held.count, held.ids + held.count);
    if (held.count > 2 * job_->plan.shortlist) trim(query);
  }
  query.rows += count, work.scanned += count;
}

// Scores the query's chosen runs before `last_run`.
void TaggedWorker::visit(size_t slot, uint32_t last_run) {
  Query& query = queries_[slot];
  const float* offsets = &offsets_[slot * job_->cells.count()];
  const uint32_t *cells = matches_.cells(), *next = query.next, *end = query.end;
  uint32_t* listed = listed_.data();
  float* listed_offsets = listed_offsets_.data();
  size_t count = 0;
  int segment = 0;
  for (; next < end && *next < last_run; ++next) {
    if (next + 4 < end) prefetch(matches_.peek(next[4]).positions);
    const Matches::Run run = matches_.sifted(*next);
    if (run.segment != segment)
      score(slot, std::exchange(segment, run.segment), std::exchange(count, 0));
    const float offset = offsets[cells[*next]];
    // Eight at a time, however few are left: most runs are short, and of any length.
    for (size_t at = 0; at < run.count; at += 8) {
      std::memcpy(listed + count, run.positions + at, 8 * sizeof(uint32_t));
      std::fill_n(listed_offsets + count, 8, offset);
      count += std::min<size_t>(8, run.count - at);
      if (count >= kListed) score(slot, segment, std::exchange(count, 0));
    }
  }
  score(slot, segment, count);
  query.next = next;
}

// Chooses a round's runs, so that the query will have visited about its `wanted` nearest.
void TaggedWorker::choose_runs(size_t slot, size_t place, size_t wanted) {
  Query& query = queries_[slot];
  const size_t runs = matches_.size(), words = run_stride_ / 64;
  const float* scores = &run_scores_[place * run_stride_];
  if (takes_all(wanted)) {
    std::fill_n(marks_.data(), words, ~uint64_t{0});
    marks_[words - 1] >>= run_stride_ - runs;
  } else {
    marks_[words - 1] = 0;
    kernel_->mark(scores, runs, kernel_->cut(scores, runs, wanted, wanted / 4),
                  reinterpret_cast<uint16_t*>(marks_.data()));
  }
  uint32_t* chosen = &chosen_[place * run_stride_];
  query.next = chosen;
  for (size_t word = 0; word < words; ++word) {
    const uint64_t before = std::exchange(visited_[place * words + word], marks_[word]);
    for (uint64_t bits = marks_[word] & ~before; bits; bits &= bits - 1)
      *chosen++ = 64 * word + std::countr_zero(bits);
  }
  query.end = chosen;
  query.runs += query.end - query.next;
}

// The cells in which the candidates up to this score lie, as far as 64 bits tell them apart.
int TaggedWorker::cells_up_to(const Candidates& held, float worst) const {
  uint64_t cells = 0;
  for (int at = 0; at < held.count; ++at) {
    if (held.scores[at] > worst) continue;
    int segment = job_->tagged.segments.size() - 1;
    while (matches_.first_entry(segment) > held.ids[at]) --segment;
    const uint32_t position = held.ids[at] - matches_.first_entry(segment);
    cells |= uint64_t{1} << job_->tagged.segments[segment]->cell_of(position) % 64;
  }
  return std::popcount(cells);
}

// Judges by how many of the witnesses have been replaced since they were last noted.
bool TaggedWorker::has_settled(Query& query, float* witnesses) {
  const TaggedPlan& plan = job_->plan;
  const Candidates& held = query.held;
  const float growth = float(query.rows) / std::max<size_t>(query.judged_rows, 1);
  if (held.count < plan.witnesses || growth < 1.5f) return false;
  const float worst = kernel_->cut(held.scores, held.count, plan.witnesses, 0);
  int replaced = query.judged_rows ? 0 : plan.witnesses;
  for (int at = 0; query.judged_rows && at < plan.witnesses; ++at)
    replaced += witnesses[at] > worst;
  const float share = replaced / (plan.witnesses * std::min(growth - 1, 1.0f));
  // A count of none shows only that the share is under that of one cell's witnesses.
  const float least = query.replaced      ? kFastestDecay * query.replaced
                      : query.judged_rows ? 1.0f / cells_up_to(held, worst)
                                          : 0;
  if (query.judged_rows && (query.replaced = std::max(share, least)) <= plan.replaced_share)
    return true;
  query.judged_rows = query.rows;
  int noted = 0;
  for (int at = 0; at < held.count; ++at) {
    witnesses[noted] = held.scores[at];
    noted += held.scores[at] < worst;
  }
  std::fill(witnesses + noted, witnesses + plan.witnesses, worst);
  return false;
}

// Fills the shortlists of these slots, which have the tags of `matches_`.
void TaggedWorker::search(size_t begin, size_t end) {
  const TaggedPlan& plan = job_->plan;
  const size_t runs = matches_.size(), count = end - begin;
  if (runs == 0) return;
  // A share over 1 stops every query after two rounds. Only shorter rounds are quicker still.
  const double first_rows =
      std::max(kRowsPerRound, 2.0 * plan.witnesses) / std::max(plan.replaced_share, 1.0f);
  const double rows = std::max(matches_.expected(), 1.0);
  const size_t first_runs = rows < 3 * first_rows ? runs : size_t(2 + runs * first_rows / rows);
  const size_t band =
      count == 1 ? runs : size_t(1 + kBandBytes / (rows / runs * job_->cells.row_bytes()));

  run_stride_ = (runs + 63) / 64 * 64;
  run_scores_.reserve(count * run_stride_), chosen_.reserve(count * run_stride_);
  marks_.reserve(run_stride_ / 64), witnesses_.reserve(count * plan.witnesses);
  std::fill_n(visited_.reserve(count * run_stride_ / 64), count * run_stride_ / 64, 0);
  const uint32_t* cells = matches_.cells();
  for (size_t place = 0; place < count && !takes_all(first_runs); ++place) {
    const float* offsets = &offsets_[(begin + place) * job_->cells.count()];
    float* scores = &run_scores_[place * run_stride_];
    for (size_t run = 0; run < runs; ++run)
      scores[run] = offsets[cells[run]] + plan.cell_bias[cells[run]];
  }

  active_.resize(count);
  std::iota(active_.begin(), active_.end(), begin);
  for (size_t least = first_runs; !active_.empty(); least *= 2) {
    for (size_t slot : active_)
      choose_runs(slot, slot - begin, std::max(least, 2 * queries_[slot].runs));
    for (size_t done = 0; done < runs; done += band) {
      for (size_t slot : active_) visit(slot, std::min(done + band, runs));
    }
    std::erase_if(active_, [&](size_t slot) {
      Query& query = queries_[slot];
      return query.runs == runs || has_settled(query, &witnesses_[(slot - begin) * plan.witnesses]);
    });
  }
  for (size_t slot = begin; slot < end; ++slot) {
    work.visits += queries_[slot].runs;
    queries_[slot].stopped_early = queries_[slot].runs < runs;
  }
}

// Asks for the exact scores of the candidates up to `bound`, and puts them after those measured.
void TaggedWorker::request(size_t slot, const float* vector, float bound) {
  Query& query = queries_[slot];
  const Candidates& held = query.held;
  int end = query.measured;
  for (int at = end; at < held.count; ++at) {
    const bool is_wanted = held.scores[at] <= bound;
    std::swap(held.scores[at], held.scores[end]);
    std::swap(held.ids[at], held.ids[end]);
    end += is_wanted;
  }
  for (int at = std::exchange(query.measured, end); at < end; ++at) {
    prefetch(job_->tagged.rows.data() + held.ids[at]);
    query.bounds += held.scores[at];
    requests_.push_back({held.ids[at], vector, held.scores + at});
  }
}

void TaggedWorker::measure() {
  const Model& model = job_->model;
  for (Originals::Request& request : requests_)
    request.id = entries_[request.result - scores_.data()] = job_->tagged.row_of(request.id);
  model.originals.measure(*kernel_, model.projection.dim, model.projection.metric(), job_->vectors,
                          requests_);
  work.measured += requests_.size();
  requests_.clear();
}

// The likeliest candidates are measured first, and then all whose bounds beat the k-th of those.
void TaggedWorker::rerank(Numbers tile) {
  const Model& model = job_->model;
  const int k = job_->answers.k, dim = model.projection.dim, likely = k + (k + 2) / 3;
  for (size_t slot = 0; slot < tile.size(); ++slot) {
    Query& query = queries_[slot];
    const Candidates& held = query.held;
    trim(query);
    work.shortlisted += held.count;
    request(slot, job_->vector(tile[slot]),
            held.count > likely ? kernel_->cut(held.scores, held.count, likely, 0) : INFINITY);
  }
  measure();
  for (size_t slot = 0; slot < tile.size(); ++slot) {
    Query& query = queries_[slot];
    const float* vector = job_->vector(tile[slot]);
    if (model.projection.metric() != Metric::kL2) query.length = length_of(*kernel_, vector, dim);
    if (query.measured < k) continue;
    float* exact = scratch_.reserve(query.measured);
    for (int at = 0; at < query.measured; ++at)
      exact[at] = job_->cells.as_coded(query.held.scores[at], query.length);
    // The query's rounding errs alike for all the rows of a tight group, and may lift all their
    // bounds over their true scores.
    const double excess = query.bounds - std::accumulate(exact, exact + query.measured, 0.0);
    query.slack = excess > 0 ? 2 * excess / query.measured : 0;
    request(slot, vector, kernel_->cut(exact, query.measured, k, 0) + query.slack);
  }
  measure();
  for (size_t slot = 0; slot < tile.size(); ++slot) {
    const Query& query = queries_[slot];
    const Candidates& held = query.held;
    const int count = query.measured, room = std::max(count, k);
    keys_.assign(2 * room, kNoAnswer);
    int64_t *keys = keys_.data(), *sorted = keys;
    for (int at = 0; at < count; ++at) keys[at] = sort_key(held.scores[at], held.ids[at]);
    const Ranking before{model, job_->vectors + size_t(tile[slot]) * dim};
    if (count <= kFewMeasured) {
      kernel_->sort_few(keys, count, sorted += room);
    } else {
      std::sort(keys, keys + count);
    }
    if (!before.keys_suffice && !std::is_sorted(sorted, sorted + count, before))
      std::sort(sorted, sorted + count, before);
    const bool lacked_room =
        query.rows > size_t(held.count) &&
        query.threshold <=
            job_->cells.as_coded(score_of(sorted[k - 1]), query.length) + query.slack;
    if (lacked_room || (query.stopped_early && count >= job_->plan.crowd))
      work.crowded.push_back(tile[slot]);
    const Answers own = job_->answers.from(tile[slot]);
    std::copy_n(sorted, k, own.ids);
    work.unfilled += finish_answers(model, query.length, own);
    work.note_length(query.length);
  }
}

void TaggedWorker::run(const TaggedJob& job, Numbers queries) {
  job_ = &job, kernel_ = job.model.kernel;
  listed_.reserve(kListed + 64), listed_offsets_.reserve(kListed + 64);
  const auto group_end = [&](size_t begin) {
    size_t end = begin + 1;
    const Numbers tags = job.tags.of(queries[begin]);
    while (end < queries.size() && std::ranges::equal(tags, job.tags.of(queries[end]))) ++end;
    return end;
  };
  while (!queries.empty()) {
    size_t size = 0;
    while (size < std::min(kUsualTile, queries.size())) size = group_end(size);
    prepare(queries.first(size));
    for (size_t begin = 0, end; begin < size; begin = end) {
      matches_.find(job.tagged, job.tags.of(queries[begin]));
      search(begin, end = group_end(begin));
    }
    rerank(queries.first(size));
    queries = queries.subspan(size);
  }
}

// By the first tag and a hash of the others. Where two hashes clash, queries only share less.
std::vector<uint32_t> order_by_tags(QueryTags tags, size_t count) {
  std::vector<std::pair<uint64_t, uint32_t>> keys(count);
  for (uint32_t query = 0; query < count; ++query) {
    const Numbers own = tags.of(query);
    uint64_t rest = 0;
    for (uint32_t tag : own.subspan(1)) rest = 31 * rest + tag + 1;
    keys[query] = {uint64_t{own[0]} << 32 | uint32_t(rest), query};
  }
  std::ranges::sort(keys);
  std::vector<uint32_t> order(count);
  for (size_t at = 0; at < count; ++at) order[at] = keys[at].second;
  return order;
}

}  // namespace

Work search_tagged(const Model& model, const Cells& cells, const TaggedRows& tagged,
                   const TaggedPlan& plan, Batch vectors, QueryTags tags, size_t count,
                   Answers answers, int threads, size_t working_bytes) {
  const TaggedJob job{model, cells, tagged, plan, vectors, tags, answers};
  const std::vector<uint32_t> order = order_by_tags(tags, count);
  const size_t query_bytes = job.pool_size() * 8 +
                             plan.shortlist * (sizeof(Originals::Request) + 4) +
                             cells.count() * (4 + 8 * tagged.segments.size()) + cells.query_bytes();
  const size_t at_once = std::max<size_t>(working_bytes / 2 / query_bytes, 1);
  Team team(int(std::clamp<size_t>(std::min(count / kFewestOnAThread, at_once), 1, threads)));
  std::vector<TaggedWorker> workers(team.size());
  const size_t most = std::min(at_once / team.size(), kLargestTile);
  team.share(count, team.grain(count, 1, most), [&](size_t begin, size_t end, int number) {
    workers[number].run(job, Numbers(order).subspan(begin, end - begin));
  });
  Work total;
  for (const TaggedWorker& worker : workers) total.add(worker.work);
  return total;
}

}  // namespace nearproof
