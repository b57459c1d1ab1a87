// What benchmarks/critical_path.py needs to project the time on more cores than the machine has.
#pragma once

#include <stdexcept>
#include <tuple>
#include <vector>

#include "crew.h"

namespace nearproof {

// The workers, each piece's CPU nanoseconds, and those that the caller spent working and waiting.
using TimedPhase = std::tuple<int, std::vector<int64_t>, int64_t>;

// While a thread has this set, each `share` that it calls is timed into it.
inline thread_local std::vector<TimedPhase>* timed_phases = nullptr;

// Each worker does its own stretch and no other, however late it gets a CPU.
template <class DoPiece>
TimedPhase time_phase(Crew& crew, int workers, size_t pieces, const DoPiece& do_piece) {
  const auto now = [] { return cpu_nanoseconds(pthread_self()); };
  std::vector<int64_t> times(pieces);
  std::atomic<int> absent = workers;
  int64_t start = 0;
  crew.run(workers, [&](int worker) {
    --absent;
    int64_t before = now();
    if (worker == 0) start = before;
    for (size_t at = pieces * worker / workers; at < pieces * (worker + 1) / workers; ++at) {
      do_piece(at, worker);
      before += times[at] = now() - before;
    }
    while (worker == 0 && absent > 0) {
      if (crew.lacks_threads()) throw std::runtime_error("not all the threads could be started");
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
  return {workers, std::move(times), now() - start};
}

}  // namespace nearproof
