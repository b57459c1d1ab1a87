// The threads of one call. They end with it, so a process may fork between calls.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace nearproof {

// The caller is worker 0. It never waits for a thread that has yet to start or wake: whoever is
// there does the work.
class Team {
 public:
  // A team of one starts no thread.
  explicit Team(int size = 1)
      : size_(size), stretches_(size > 1 ? size : 0), helpers_(recruit(0)) {}

  ~Team() {
    if (size_ == 1) return;
    announce(nullptr, true);
    join(helpers_);
  }

  int size() const { return size_; }

  // A length from `least` to `most` for pieces of `count`: short enough that the workers finish
  // together, and in any case that each can have one.
  size_t grain(size_t count, size_t least, size_t most) const {
    if (size_ == 1) return most;
    return std::min(std::clamp(count / (16 * size_), least, most), 1 + count / size_);
  }

  // Calls `work(begin, end, worker)` on pieces of [0, count), each at most `grain` long. A worker
  // starts on a stretch of its own, so that it meets the same data in each call. Then it helps
  // with the others' from their far ends, where it is least in their way.
  template <class Work>
  void share(size_t count, size_t grain, Work&& work) {
    const size_t pieces = (count + grain - 1) / grain;
    const auto do_piece = [&](size_t piece, int worker) {
      work(piece * grain, std::min(count, (piece + 1) * grain), worker);
    };
    if (size_ == 1 || pieces <= 1) {
      for (size_t piece = 0; piece < pieces; ++piece) do_piece(piece, 0);
      return;
    }
    for (int owner = 0; owner < size_; ++owner)
      stretches_[owner].open(pieces * owner / size_, pieces * (owner + 1) / size_);
    run([&](int worker) {
      for (int turn = 0; turn < size_; ++turn) {
        Stretch& stretch = stretches_[(worker + turn) % size_];
        while (stretch.left > 0 && stretch.left-- > 0)
          do_piece(turn == 0 ? stretch.front++ : --stretch.back, worker);
      }
    });
  }

 private:
  using Job = std::function<void(int)>;
  using Helpers = std::array<std::thread, 2>;
  struct alignas(128) Stretch {
    void open(size_t begin, size_t end) { front = begin, back = end, left = end - begin; }

    size_t front;  // only its owner takes from here
    std::atomic<size_t> back;
    std::atomic<ptrdiff_t> left;
  };

  // Each worker starts two more, so that 64 are running after six steps.
  Helpers recruit(int worker) {
    Helpers helpers;
    try {
      for (int i = 0, next = 2 * worker + 1; i < 2 && next < size_; ++i, ++next) {
        helpers[i] = std::thread([this, next] { serve(next); });
        send_away(helpers[i]);
      }
    } catch (const std::exception&) {
      // A limit on processes or memory leaves fewer threads, which find the same neighbours.
    }
    return helpers;
  }

  // Linux may queue a new thread behind its maker while another CPU is idle, and leave it there for
  // longer than a short search takes.
  static void send_away([[maybe_unused]] std::thread& helper) {
#ifdef __linux__
    cpu_set_t cpus;
    const int here = sched_getcpu();
    if (here < 0 || sched_getaffinity(0, sizeof cpus, &cpus) != 0) return;
    CPU_CLR(here, &cpus);
    if (CPU_COUNT(&cpus)) pthread_setaffinity_np(helper.native_handle(), sizeof cpus, &cpus);
#endif
  }

  static void join(Helpers& helpers) {
    for (std::thread& helper : helpers) {
      if (helper.joinable()) helper.join();
    }
  }

  // Returns with the lock held. Most waits are shorter than falling asleep and waking takes.
  template <class Condition>
  std::unique_lock<std::mutex> await(std::condition_variable& signal, Condition holds) {
    using Clock = std::chrono::steady_clock;
    const auto bedtime = Clock::now() + std::chrono::microseconds(300);
    while (!holds() && Clock::now() < bedtime) std::this_thread::yield();
    std::unique_lock lock(mutex_);
    signal.wait(lock, holds);
    return lock;
  }

  void announce(const Job* job, bool dismissed = false) {
    std::lock_guard lock(mutex_);
    job_ = job;
    dismissed_ = dismissed;
    if (!job && !dismissed) return;
    ++round_;
    started_.notify_all();
  }

  void run(const Job& job) {
    announce(&job);
    attempt(job, 0);
    announce(nullptr);
    const auto lock = await(finished_, [&] { return busy_ == 0; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void attempt(const Job& job, int worker) {
    try {
      job(worker);
    } catch (...) {
      std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
    }
  }

  void serve(int worker) {
    Helpers helpers = recruit(worker);
    for (size_t seen = 0;;) {
      auto lock = await(started_, [&] { return round_ > seen; });
      if (dismissed_) break;
      seen = round_;
      const Job* job = job_;
      if (!job) continue;
      ++busy_;
      lock.unlock();
      attempt(*job, worker);
      lock.lock();
      if (--busy_ == 0) finished_.notify_one();
    }
    join(helpers);
  }

  const int size_;
  std::vector<Stretch> stretches_;
  std::mutex mutex_;
  std::condition_variable started_, finished_;
  const Job* job_ = nullptr;
  bool dismissed_ = false;
  std::atomic<size_t> round_ = 0;
  std::atomic<int> busy_ = 0;
  std::exception_ptr failure_;
  Helpers helpers_;  // last, since they use the rest from their start
};

}  // namespace nearproof
