// The process's pool of threads. A call borrows a crew of them, which sleeps between calls.
#pragma once

#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "placement.h"

namespace nearproof {

class Crew {
 public:
  using Job = std::function<void(int)>;
  struct GiveBack {
    void operator()(Crew* crew) const;
  };
  using Borrowed = std::unique_ptr<Crew, GiveBack>;

  // Callers at the same time get a crew each, so none waits for another.
  static Borrowed borrow();
  ~Crew();

  // Calls `job(0)` here, and `job(worker)` on each of `size - 1` helpers that arrives before that
  // has returned. So no work waits for a thread that has yet to wake, or that cannot be started.
  void run(int size, const Job& job);
  bool lacks_threads() const { return lacks_threads_; }

 private:
  // Each has a mutex of its own, which only one other thread wants at a time.
  struct alignas(128) Helper {
    std::atomic<uint64_t> invited_to = 0;
    std::atomic<bool> is_busy = false;
    std::exception_ptr failure;
    std::mutex mutex;
    std::condition_variable changed;
    std::thread thread;
    Cpus cpus;

    template <class T>
    void tell(std::atomic<T>& state, T value);
    void move_to(const Cpus& wanted);
    void wait_until_done();
  };

  void serve(Helper& helper, int worker);
  void work(int worker, std::exception_ptr& failure);
  void invite(int worker);

  std::deque<Helper> helpers_;
  std::atomic<bool> lacks_threads_ = false;
  // It rises when a job opens and when it closes. Helpers read the rest only in between.
  std::atomic<uint64_t> round_ = 0;
  uint64_t open_round_ = 0;
  const Job* job_ = nullptr;
  int size_ = 0;
  Cpus cpus_;
  std::fenv_t rounding_;
};

}  // namespace nearproof
