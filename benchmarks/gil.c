// Counts the profiler's ticks, and those that find a helper thread holding Python's global lock.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

int PyGILState_Check(void);

atomic_long ticks, ticks_under_gil;
static pthread_t caller;

static void count(int signal) {
  ++ticks;
  if (!pthread_equal(pthread_self(), caller) && PyGILState_Check()) ++ticks_under_gil;
}

void start_counting(void) {
  caller = pthread_self();
  ticks = ticks_under_gil = 0;
  sigaction(SIGPROF, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESTART}, 0);
}
