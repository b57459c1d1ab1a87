#include "team.h"

#include "timed_phases.h"

namespace nearproof {

void Team::share_pieces(size_t pieces, const std::function<void(size_t, int)>& do_piece) {
  const int workers = std::min<size_t>(size_, pieces);
  if (timed_phases) return timed_phases->push_back(time_phase(*crew_, workers, pieces, do_piece));
  for (int owner = 0; owner < workers; ++owner) {
    Stretch& stretch = stretches_[owner];
    const size_t begin = pieces * owner / workers, end = pieces * (owner + 1) / workers;
    stretch.front = begin;
    stretch.back.store(end, std::memory_order_relaxed);
    stretch.left.store(end - begin, std::memory_order_relaxed);
  }
  crew_->run(workers, [&](int worker) {
    for (int turn = 0; turn < workers; ++turn) {
      Stretch& stretch = stretches_[(worker + turn) % workers];
      while (stretch.left > 0 && stretch.left-- > 0)
        do_piece(turn == 0 ? stretch.front++ : --stretch.back, worker);
    }
  });
}

}  // namespace nearproof
