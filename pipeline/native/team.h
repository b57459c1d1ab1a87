// The threads of one call. They end with it, so a process may fork between calls.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "placement.h"

namespace nearproof {

// The caller is worker 0. No work waits for a thread that has yet to start or wake: whoever is
// there does it.
class Team {
 public:
  // A team of one starts no thread.
  explicit Team(int size = 1)
      : size_(size), stretches_(size > 1 ? size : 0), helpers_(size > 1 ? size - 1 : 0) {
    recruit(0);
  }

  // A helper comes after the one that starts it, so by its turn it has a thread or never will.
  ~Team() {
    if (size_ == 1) return;
    announce(nullptr, true);
    for (Helper& helper : helpers_) {
      if (!helper.thread.joinable()) continue;
      wait_for(helper.thread.native_handle(), helper.is_present);
      helper.thread.join();
    }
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
  struct Helper {
    std::thread thread;
    pthread_t self;  // since it may be at work before its maker has stored `thread`
    std::atomic<bool> is_present = true, is_busy = false;
  };
  struct alignas(128) Stretch {
    void open(size_t begin, size_t end) { front = begin, back = end, left = end - begin; }

    size_t front;  // only its owner takes from here
    std::atomic<size_t> back;
    std::atomic<ptrdiff_t> left;
  };

  static constexpr std::chrono::microseconds kPatience{300};

  // Each worker starts two more, so that 64 are running after six steps.
  void recruit(int worker) {
    try {
      for (int next = 2 * worker + 1; next <= 2 * worker + 2 && next < size_; ++next) {
        std::thread& thread = helpers_[next - 1].thread = std::thread([=, this] { serve(next); });
        send_away(thread.native_handle());
      }
    } catch (const std::exception&) {
      // A limit on processes or memory leaves fewer threads, which find the same neighbours.
    }
  }

  // Most waits are shorter than falling asleep and waking takes.
  template <class Condition>
  static bool spin_until(Condition holds) {
    using Clock = std::chrono::steady_clock;
    const auto bedtime = Clock::now() + kPatience;
    while (!holds() && Clock::now() < bedtime) std::this_thread::yield();
    return holds();
  }

  // Waits for a helper to clear its flag. On a busy machine it may be queued behind another process
  // for milliseconds, and then it gets the CPU that we leave idle. Returns whether it did.
  bool wait_for(pthread_t helper, const std::atomic<bool>& flag) {
    const auto is_clear = [&] { return !flag; };
    int64_t used = cpu_nanoseconds(helper);
    if (spin_until(is_clear)) return false;
    std::unique_lock lock(mutex_);
    for (; flag; finished_.wait_for(lock, kPatience, is_clear)) {
      const int64_t before = std::exchange(used, cpu_nanoseconds(helper));
      if (used > before || used < 0) continue;
      bring_here(helper);
      finished_.wait(lock, is_clear);
      return true;
    }
    return false;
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
    for (Helper& helper : helpers_) {
      if (helper.is_busy && wait_for(helper.self, helper.is_busy)) send_away(helper.self);
    }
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
    Helper& helper = helpers_[worker - 1];
    helper.self = pthread_self();
    if (!dismissed_) recruit(worker);
    for (size_t seen = 0; helper.is_present;) {
      const auto has_news = [&] { return round_ > seen; };
      spin_until(has_news);
      std::unique_lock lock(mutex_);
      started_.wait(lock, has_news);
      seen = round_;
      if (dismissed_) {
        helper.is_present = false;
      } else if (const Job* job = job_) {
        helper.is_busy = true;
        lock.unlock();
        attempt(*job, worker);
        lock.lock();
        helper.is_busy = false;
      }
      finished_.notify_one();
    }
  }

  const int size_;
  std::vector<Stretch> stretches_;
  std::mutex mutex_;
  std::condition_variable started_, finished_;
  const Job* job_ = nullptr;
  std::atomic<bool> dismissed_ = false;
  std::atomic<size_t> round_ = 0;
  std::exception_ptr failure_;
  std::vector<Helper> helpers_;
};

}  // namespace nearproof
