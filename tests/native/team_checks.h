// How the pool's threads share work. search_checks.cpp runs these, under its sanitizers.
#pragma once

#include <stdexcept>

#include "check.h"
#include "team.h"

namespace nearproof {
namespace {

using std::vector;

// Worker 0 is held up until the others have taken from its stretch too.
void check_sharing() {
  constexpr int kPieces = 1000;
  vector<int> calls(kPieces);
  std::atomic<int> done = 0;
  Team(4).share(kPieces, 1, [&](size_t piece, size_t, int worker) {
    while (worker == 0 && done < kPieces - 100) std::this_thread::yield();
    ++calls[piece];
    ++done;
  });
  CHECK(calls == vector(kPieces, 1));
}

// Callers at the same time, with teams of changing sizes, of which some helpers invite others.
void check_borrowing() {
  const auto call = [] {
    for (int size : {2, 20, 3, 11, 20, 2}) {
      Team team(size);
      vector<int> calls(100), by_worker(size);
      for (int phase = 0; phase < 20; ++phase) {
        team.share(100, 1, [&](size_t piece, size_t, int worker) {
          ++calls[piece], ++by_worker.at(worker);
          std::this_thread::yield();
        });
      }
      CHECK(calls == vector(100, 20));
    }
  };
  const std::jthread others[] = {std::jthread(call), std::jthread(call)};
  call();
}

// Each piece waits for all the others, so every worker has to come.
void check_all_workers_come_and_a_failure_reaches_the_caller() {
  constexpr int kSize = 20;
  for (int failing : {kSize - 1, 0, -1}) {
    std::atomic<int> present = 0;
    bool has_failed = false;
    try {
      Team(kSize).share(kSize, 1, [&](size_t, size_t, int worker) {
        for (++present; present < kSize;) std::this_thread::yield();
        if (worker == failing) throw std::runtime_error("");
      });
    } catch (const std::runtime_error&) {
      has_failed = true;
    }
    CHECK(has_failed == (failing >= 0));
  }
}

cpu_set_t allowed_cpus(pthread_t thread = pthread_self()) {
  cpu_set_t cpus;
  CHECK(pthread_getaffinity_np(thread, sizeof cpus, &cpus) == 0);
  return cpus;
}

void check_a_helper_has_the_callers_cpu_only_while_it_is_stalled() {
  const cpu_set_t all = allowed_cpus();
  if (CPU_COUNT(&all) == 1) return;
  const pthread_t caller = pthread_self();
  Team team(2);
  cpu_set_t usual, lent, callers;
  for (int round = 0; round < 2; ++round) {
    std::atomic<bool> has_looked = false;
    team.share(2, 1, [&](size_t, size_t, int worker) {
      while (worker == 0 && !has_looked) std::this_thread::yield();
      if (worker == 0) {
        // Or a busy machine may move the caller to the CPU that the helper leaves idle.
        CHECK(sched_setaffinity(0, sizeof callers, &callers) == 0);
        return;
      }
      lent = usual = allowed_cpus();
      CPU_XOR(&callers, &all, &usual);
      has_looked = true;
      for (int naps = 0; naps < 500 && CPU_EQUAL(&lent, &usual); ++naps) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        lent = allowed_cpus();
      }
      const cpu_set_t of_caller = allowed_cpus(caller);
      CHECK(CPU_EQUAL(&of_caller, &callers));
      CHECK(pthread_setaffinity_np(caller, sizeof all, &all) == 0);
    });
    CHECK(CPU_COUNT(&usual) == CPU_COUNT(&all) - 1);
    CHECK(CPU_EQUAL(&lent, &callers));
  }
  const cpu_set_t after = allowed_cpus();
  CHECK(CPU_EQUAL(&after, &all));
}

}  // namespace
}  // namespace nearproof
