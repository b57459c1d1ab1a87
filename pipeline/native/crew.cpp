#include "crew.h"

#include <chrono>
#include <csignal>
#include <utility>
#include <vector>

namespace nearproof {
namespace {

// Waking a sleeper takes the waker a few microseconds, and the sleeper far longer. So each worker
// wakes many, and 73 are running after two steps.
constexpr int kInvitedByEach = 8;
constexpr uint64_t kDismissed = UINT64_MAX;
constexpr std::chrono::microseconds kPatience{300};
const size_t kMachineCpus = std::max(std::thread::hardware_concurrency(), 1u);

// Most waits are shorter than falling asleep and waking takes.
template <class Condition>
bool spin_until(Condition holds) {
  using Clock = std::chrono::steady_clock;
  const auto bedtime = Clock::now() + kPatience;
  while (!holds() && Clock::now() < bedtime) std::this_thread::yield();
  return holds();
}

// A program may block a signal long after a helper has started, and counts on no thread taking it.
// So helpers are born deaf to all but their own faults and the profiler.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (int own : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, own);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

struct IdleCrews {
  std::mutex mutex;
  std::vector<std::unique_ptr<Crew>> crews;
};

// Never destroyed: the process may end while a call is running, and need not wake anyone for that.
IdleCrews& idle = *new IdleCrews;

// A child has none of its parent's threads. The idle ones end before the fork, or Python would warn
// of them, and a borrowed crew is known only to a thread that the child lacks too.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { idle.mutex.lock(), idle.crews.clear(); }, [] { idle.mutex.unlock(); },
                   [] { idle.mutex.unlock(); });

}  // namespace

Crew::Borrowed Crew::borrow() {
  std::lock_guard lock(idle.mutex);
  if (idle.crews.empty()) return Borrowed(new Crew);
  Borrowed crew(idle.crews.back().release());
  idle.crews.pop_back();
  return crew;
}

// The pool keeps enough threads to fill the machine. A crew that met a limit on processes ends, or
// it would leave none for the rest of the program.
void Crew::GiveBack::operator()(Crew* crew) const {
  std::unique_ptr<Crew> ending(crew);
  std::lock_guard lock(idle.mutex);
  size_t kept = 0;
  for (const auto& other : idle.crews) kept += other->helpers_.size();
  if (kept < kMachineCpus && !crew->lacks_threads_) idle.crews.push_back(std::move(ending));
}

Crew::~Crew() {
  for (Helper& helper : helpers_) helper.tell(helper.invited_to, kDismissed);
  for (Helper& helper : helpers_) {
    if (helper.thread.joinable()) helper.thread.join();
  }
}

template <class T>
void Crew::Helper::tell(std::atomic<T>& state, T value) {
  std::unique_lock lock(mutex);
  state = value;
  lock.unlock();
  changed.notify_all();
}

void Crew::Helper::move_to(const Cpus& wanted) {
  if (cpus != wanted) (cpus = wanted).confine(thread.native_handle());
}

// On a busy machine the helper may be queued behind another process for milliseconds. Then it gets
// the CPU that we leave idle.
void Crew::Helper::wait_until_done() {
  const auto is_done = [&] { return !is_busy; };
  if (is_done()) return;
  int64_t used = cpu_nanoseconds(thread.native_handle());
  if (spin_until(is_done)) return;
  std::unique_lock lock(mutex);
  do {
    const int64_t before = std::exchange(used, cpu_nanoseconds(thread.native_handle()));
    if (used == before) move_to(Cpus::here());
  } while (!changed.wait_for(lock, kPatience, is_done));
}

void Crew::run(int size, const Job& job) {
  while (int(helpers_.size()) < size - 1) helpers_.emplace_back();
  job_ = &job, size_ = size, cpus_ = Cpus::elsewhere();
  std::fegetenv(&rounding_);
  round_ = open_round_ += 2;
  std::exception_ptr failure;
  work(0, failure);
  ++round_;
  // A helper comes after the one that invites it, so by its turn nobody else touches it.
  for (int worker = 1; worker < size; ++worker) {
    Helper& helper = helpers_[worker - 1];
    helper.wait_until_done();
    if (helper.failure) failure = std::exchange(helper.failure, nullptr);
  }
  if (failure) std::rethrow_exception(failure);
}

void Crew::work(int worker, std::exception_ptr& failure) {
  const int first = kInvitedByEach * worker + 1;
  for (int next = first; next < std::min(first + kInvitedByEach, size_); ++next) invite(next);
  try {
    (*job_)(worker);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
}

void Crew::invite(int worker) {
  Helper& helper = helpers_[worker - 1];
  if (!helper.thread.joinable()) {
    if (lacks_threads_) return;
    try {
      const SignalsBlocked blocked;
      helper.thread = std::thread([this, &helper, worker] { serve(helper, worker); });
    } catch (const std::exception&) {
      lacks_threads_ = true;  // fewer threads find the same neighbours
      return;
    }
  }
  helper.move_to(cpus_);
  helper.tell(helper.invited_to, open_round_);
}

void Crew::serve(Helper& helper, int worker) {
  for (uint64_t seen = 0;;) {
    const auto is_invited = [&] { return helper.invited_to != seen; };
    if (!spin_until(is_invited)) {
      std::unique_lock lock(helper.mutex);
      helper.changed.wait(lock, is_invited);
    }
    if ((seen = helper.invited_to) == kDismissed) return;
    // In this order, either the caller sees the flag or we see that the job has closed.
    helper.is_busy = true;
    if (round_ == seen) {
      std::fesetenv(&rounding_);
      work(worker, helper.failure);
    }
    helper.tell(helper.is_busy, false);
  }
}

}  // namespace nearproof
