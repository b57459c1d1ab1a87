#include "choice.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>

#if defined(__linux__) && defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__linux__) && defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace nearproof {
namespace {

#if defined(__x86_64__)
bool has_amx() {
#if defined(__linux__)
  constexpr unsigned kTileAndInt8 = 3u << 24;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned a, b, c, d;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || (d & kTileAndInt8) != kTileAndInt8) return false;
  // Linux kills a process that uses the tiles without having asked.
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}
#endif

std::vector<const Kernel*> detect() {
  std::vector<const Kernel*> kernels{&kPortableKernel};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) kernels.push_back(&kAvx2Kernel);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq")) {
    kernels.push_back(&kAvx512Kernel);
    if (__builtin_cpu_supports("avx512vnni")) {
      kernels.push_back(&kVnniKernel);
      if (has_amx()) kernels.push_back(&kAmxKernel);
    }
  }
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) kernels.push_back(&kNeonKernel);
#elif defined(__aarch64__) && defined(__APPLE__)
  kernels.push_back(&kNeonKernel);
#endif
  return kernels;
}

const std::vector<const Kernel*>& supported() {
  static const auto kernels = detect();
  return kernels;
}

}  // namespace

std::vector<std::string> supported_kernels() {
  std::vector<std::string> names;
  for (const Kernel* kernel : supported()) names.emplace_back(kernel->name);
  return names;
}

const Kernel& find_kernel(const std::string& name) {
  for (const Kernel* kernel : supported()) {
    if (name == kernel->name) return *kernel;
  }
  throw std::invalid_argument("this CPU cannot run the kernel " + name);
}

double clock_hz() {
  constexpr int kAdditions = 4'000'000;
  double best = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    uint64_t total = 0, step = 3;
#pragma GCC unroll 16
    for (int i = 0; i < kAdditions; ++i) {
      total += step;  // each takes one cycle, and waits for the one before
      asm volatile("" : "+r"(total), "+r"(step));
    }
    best = std::max(
        best, kAdditions /
                  std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace nearproof
