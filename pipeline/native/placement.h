// Which CPU a helper thread runs on. These are hints: they do nothing where the system refuses.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <cstdint>
#include <ctime>

namespace nearproof {

#ifdef __linux__
// Linux may queue a new thread behind its maker while another CPU is idle, and leave it there for
// longer than a short search takes.
inline void send_away(pthread_t thread) {
  cpu_set_t cpus;
  const int here = sched_getcpu();
  if (here < 0 || sched_getaffinity(0, sizeof cpus, &cpus) != 0) return;
  CPU_CLR(here, &cpus);
  if (CPU_COUNT(&cpus)) pthread_setaffinity_np(thread, sizeof cpus, &cpus);
}

// The thread must not have ended, or glibc moves the caller instead.
inline void bring_here(pthread_t thread) {
  cpu_set_t cpus;
  const int here = sched_getcpu();
  if (here < 0) return;
  CPU_ZERO(&cpus);
  CPU_SET(here, &cpus);
  pthread_setaffinity_np(thread, sizeof cpus, &cpus);
}

// Negative if it is unknown.
inline int64_t cpu_nanoseconds(pthread_t thread) {
  clockid_t clock;
  timespec used;
  if (pthread_getcpuclockid(thread, &clock) != 0 || clock_gettime(clock, &used) != 0) return -1;
  return used.tv_sec * 1'000'000'000 + used.tv_nsec;
}
#else
inline void send_away(pthread_t) {}
inline void bring_here(pthread_t) {}
inline int64_t cpu_nanoseconds(pthread_t) { return -1; }
#endif

}  // namespace nearproof
