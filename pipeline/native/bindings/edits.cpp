// The Python face of edits.h. These functions take bare arrays: reading an object's property would
// run Python code, and with it a signal's handler, in the middle of a change.
#include "../edits.h"

#include <condition_variable>
#include <cstring>
#include <mutex>

#include "conversions.h"

namespace nearproof {
namespace {

using Blocks = Array<uint8_t>;
using Starts = Array<const int64_t>;
using RowNumbers = Array<const uint32_t>;

template <class T>
std::span<T> span_of(const Array<T>& array) {
  return {array.data(), array.size()};
}

Entries entries_of(const Blocks& blocks) {
  return {reinterpret_cast<uint32_t*>(blocks.data()), blocks.shape(0),
          blocks.shape(1) / kLineBytes};
}

EditedLists lists_of(const Blocks& blocks, const Starts& starts, const Array<uint32_t>& sizes) {
  return {entries_of(blocks), span_of(starts), sizes.data()};
}

// A readers-writer lock that serves in the order of arrival, so that neither side starves.
class Gate {
 public:
  void enter() {
    if (std::lock_guard lock(mutex_); tickets_ == served_) return void(++readers_);
    WithoutGil unlocked;
    std::unique_lock lock(mutex_);
    turn_.wait(lock, [this, ticket = tickets_++] { return served_ == ticket; });
    ++readers_, ++served_;
    turn_.notify_all();
  }

  void leave() {
    std::lock_guard lock(mutex_);
    if (--readers_ == 0 && tickets_ != served_) turn_.notify_all();
  }

  void exclusively(nb::list steps) {
    {
      WithoutGil unlocked;
      std::unique_lock lock(mutex_);
      turn_.wait(lock, [this, ticket = tickets_++] { return served_ == ticket && !readers_; });
    }
    struct Turn {
      Gate& gate;
      ~Turn() {
        std::lock_guard lock(gate.mutex_);
        ++gate.served_;
        gate.turn_.notify_all();
      }
    } turn{*this};
    for (nb::handle step : steps) step();
  }

 private:
  std::mutex mutex_;
  std::condition_variable turn_;
  uint64_t tickets_ = 0, served_ = 0, readers_ = 0;
};

void bind_lists(nb::module_& module) {
  module.def("find_homes",
             [](Blocks blocks, Starts starts, Array<uint32_t> sizes, Array<uint32_t> homes) {
               WithoutGil unlocked;
               return find_homes(lists_of(blocks, starts, sizes), homes.shape(1), homes.data());
             });
  module.def("rename_entries", [](Blocks blocks, Starts starts, Array<uint32_t> sizes,
                                  RowNumbers touched, RowNumbers from, RowNumbers to) {
    rename_entries(lists_of(blocks, starts, sizes), span_of(touched), span_of(from), to.data());
  });
  module.def("move_lists",
             [](Blocks blocks, Starts starts, Array<uint32_t> sizes, Blocks into, Starts to) {
               move_lists(lists_of(blocks, starts, sizes), entries_of(into), to.data());
             });
  module.def("append_entries", [](Blocks blocks, Starts starts, Array<uint32_t> sizes,
                                  Blocks staged, RowNumbers homes) {
    append_entries(lists_of(blocks, starts, sizes), entries_of(staged), span_of(homes));
  });
  module.def("move_bytes",
             [](Array<uint8_t> from, Array<uint8_t> to) { move_bytes(span_of(from), to.data()); });
  module.def("move_rows", [](Array<uint8_t> rows, RowNumbers from, RowNumbers to) {
    const size_t bytes = rows.shape(1);
    for (size_t at = 0; bytes && at < from.size(); ++at)
      std::memcpy(rows.data() + to.data()[at] * bytes, rows.data() + from.data()[at] * bytes,
                  bytes);
  });
}

void bind_ids(nb::module_& module) {
  using OwnIds = Array<const int64_t>;
  module.def("insert_ids", [](Array<uint32_t> cells, OwnIds ids, RowNumbers rows) {
    for (uint32_t row : span_of(rows)) IdTable{span_of(cells), ids.data()}.insert(row);
  });
  module.def("erase_ids", [](Array<uint32_t> cells, OwnIds ids, RowNumbers rows) {
    for (uint32_t row : span_of(rows)) IdTable{span_of(cells), ids.data()}.erase(row);
  });
  module.def("find_ids", [](Array<uint32_t> cells, OwnIds ids, OwnIds wanted, Array<int64_t> rows) {
    for (size_t at = 0; at < wanted.size(); ++at) {
      const uint32_t row = IdTable{span_of(cells), ids.data()}.find(wanted.data()[at]);
      rows.data()[at] = row == kNowhere ? -1 : int64_t(row);
    }
  });
}

}  // namespace

void bind_edits(nb::module_& module) {
  bind_lists(module);
  bind_ids(module);
  const auto any = nb::arg().none();
  nb::class_<Gate>(module, "Gate")
      .def(nb::init<>())
      .def("__enter__", &Gate::enter)
      .def(
          "__exit__", [](Gate& gate, nb::handle, nb::handle, nb::handle) { gate.leave(); }, any,
          any, any)
      .def("exclusively", &Gate::exclusively);
}

}  // namespace nearproof
