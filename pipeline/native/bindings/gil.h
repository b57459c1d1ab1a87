// Lets go of Python's global lock, and takes it. These stand in for nanobind's own guards, which
// abort the process if the interpreter ends while a daemon thread is in the engine.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace nearproof {

// Once Python is ending, it unwinds the stack of any other thread that asks for the lock, and no
// frame of ours can be left without the lock. So such a thread sleeps until the process has ended.
template <class Call>
[[gnu::noinline]] void enter_python(Call call) {
  struct Bed {
    bool is_needed = true;
    ~Bed() {
      while (is_needed) pause();
    }
  } bed;
  call();
  bed.is_needed = false;
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    enter_python([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

// Calls `function(piece, worker)` from a thread that does not hold the lock.
inline void call_with_gil(nanobind::handle function, size_t piece, int worker) {
  std::exception_ptr failure;
  enter_python([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject* result = PyObject_CallFunction(function.ptr(), "ni", Py_ssize_t(piece), worker);
    if (!result) failure = std::make_exception_ptr(nanobind::python_error());
    Py_XDECREF(result);
    PyGILState_Release(state);
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace nearproof
