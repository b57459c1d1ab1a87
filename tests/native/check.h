// What the two test programs share. Each takes the name of the kernel to test.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#include "kernels/kernel.h"

#define CHECK(condition)                                                           \
  do {                                                                             \
    if (!(condition)) {                                                            \
      std::fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
      std::abort();                                                                \
    }                                                                              \
  } while (false)

namespace nearproof {

// Weak, so that a build compiles only the kernels that it runs.
[[gnu::weak]] extern const Kernel kPortableKernel, kAvx2Kernel, kAvx512Kernel, kVnniKernel,
    kAmxKernel, kNeonKernel;

inline const Kernel& linked_kernel(const char* name) {
#if defined(__linux__) && defined(__x86_64__)
  // This asks Linux for the tiles. It fails on a CPU without them, where the stand-in needs none.
  if (std::strcmp(name, "amx") == 0) syscall(SYS_arch_prctl, 0x1023, 18);
#endif
  for (const Kernel* kernel :
       {&kPortableKernel, &kAvx2Kernel, &kAvx512Kernel, &kVnniKernel, &kAmxKernel, &kNeonKernel}) {
    if (kernel && std::strcmp(kernel->name, name) == 0) return *kernel;
  }
  std::fprintf(stderr, "the kernel %s is not linked in\n", name);
  std::abort();
}

inline std::mt19937 generator(1);

// Both ends included.
inline int random_int(int low, int high) { return low + int(generator() % (high - low + 1)); }

// From -1 to 1.
inline float random_float() { return random_int(-100'000, 100'000) / 1e5f; }

}  // namespace nearproof
