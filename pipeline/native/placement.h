// Which CPU a helper thread runs on. These are hints: they do nothing where the system refuses.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <cstdint>
#include <ctime>

namespace nearproof {

#ifdef __linux__
class Cpus {
 public:
  static Cpus here() {
    Cpus cpus;
    CPU_SET(sched_getcpu(), &cpus.set_);
    return cpus;
  }

  // The others that the calling thread may use, if there are any. Linux may queue a thread behind
  // its waker while another CPU is idle, and leave it there for longer than a short search takes.
  static Cpus elsewhere() {
    Cpus cpus;
    sched_getaffinity(0, sizeof cpus.set_, &cpus.set_);
    if (CPU_COUNT(&cpus.set_) > 1) CPU_CLR(sched_getcpu(), &cpus.set_);
    return cpus;
  }

  void confine(pthread_t thread) const { pthread_setaffinity_np(thread, sizeof set_, &set_); }
  bool operator==(const Cpus& other) const { return CPU_EQUAL(&set_, &other.set_); }

 private:
  cpu_set_t set_{};
};

// Negative if it is unknown.
inline int64_t cpu_nanoseconds(pthread_t thread) {
  clockid_t clock;
  timespec used;
  if (pthread_getcpuclockid(thread, &clock) != 0 || clock_gettime(clock, &used) != 0) return -1;
  return used.tv_sec * 1'000'000'000 + used.tv_nsec;
}
#else
struct Cpus {
  static Cpus here() { return {}; }
  static Cpus elsewhere() { return {}; }
  void confine(pthread_t) const {}
  bool operator==(const Cpus&) const = default;
};

inline int64_t cpu_nanoseconds(pthread_t) { return -1; }
#endif

}  // namespace nearproof
