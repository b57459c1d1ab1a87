// The threads of one call. They end with it, so a process may fork between calls.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace nearproof {

class Team {
 public:
  // A team of one starts no thread.
  explicit Team(int size = 1) {
    threads_.reserve(size - 1);
    try {
      for (int worker = 1; worker < size; ++worker)
        threads_.emplace_back([this, worker] { serve(worker); });
    } catch (const std::system_error&) {
      // A process limit leaves a smaller team, which finds the same neighbours.
    }
  }

  ~Team() {
    if (threads_.empty()) return;
    announce(nullptr);
    for (auto& thread : threads_) thread.join();
  }

  int size() const { return int(threads_.size()) + 1; }

  // Calls `work(begin, end, worker)` on pieces of [0, count), each at most `grain` long.
  template <class Work>
  void share(size_t count, size_t grain, Work&& work) {
    std::atomic<size_t> next{0};
    const auto take_pieces = [&](int worker) {
      for (size_t begin; (begin = next.fetch_add(grain, std::memory_order_relaxed)) < count;) {
        work(begin, std::min(count, begin + grain), worker);
      }
    };
    if (threads_.empty() || count <= grain) return take_pieces(0);
    const Job job = take_pieces;
    announce(&job);
    attempt(job, 0);
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [&] { return busy_ == 0; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  using Job = std::function<void(int)>;

  void announce(const Job* job) {
    std::lock_guard lock(mutex_);
    job_ = job;
    busy_ = int(threads_.size());
    ++round_;
    started_.notify_all();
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
    std::unique_lock lock(mutex_);
    for (size_t seen = 0;; ++seen) {
      started_.wait(lock, [&] { return round_ > seen; });
      if (!job_) return;
      lock.unlock();
      attempt(*job_, worker);
      lock.lock();
      if (--busy_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable started_, finished_;
  const Job* job_ = nullptr;
  size_t round_ = 0;
  int busy_ = 0;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

}  // namespace nearproof
