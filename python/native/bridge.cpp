#include "bridge.h"

#include <unistd.h>

#include <atomic>
#include <thread>

#include "base/interrupt.h"

namespace featcache::python {
namespace {

/// A list without a lock, which a forked child might inherit held.
struct Dropped {
  std::shared_ptr<const void> held;
  Dropped* next = nullptr;
};
std::atomic<Dropped*> dropped = nullptr;

/// The thread that is shutting the interpreter down, once there is one.
std::atomic<std::thread::id> exiting_thread;
/// Threads that have seen no such thread, and are about to call into Python.
std::atomic<int> entering = 0;
thread_local PyThreadState* released_state = nullptr;

int release_dropped(void* /*unused*/ = nullptr) {
  for (Dropped* entry = dropped.exchange(nullptr); entry != nullptr;) delete std::exchange(entry, entry->next);
  return 0;
}

/// Python ends a daemon thread that asks for the GIL too late by unwinding it, which would abort the process here.
void take_gil() {
  ++entering;
  if (const std::thread::id id = exiting_thread; id != std::thread::id() && id != std::this_thread::get_id()) {
    --entering;
    for (;;) pause();
  }
  PyEval_RestoreThread(released_state);
  --entering;
}

void check_signals() {
  const Relocked locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void prepare_exit() {
  exiting_thread = std::this_thread::get_id();
  const Unlocked unlocked;
  // The limit is for a forked child, whose count may include threads that it does not have.
  for (int waits = 0; entering > 0 && waits < 1000; ++waits) usleep(1000);
}

void raise_as(const char* name, const Error& error) {
  const nb::object type = nb::module_::import_("featcache.errors").attr(name);
  constexpr std::string_view kCppCure = "Array::copy_of";
  std::string text = error.what();
  if (text.ends_with(kCppCure))
    text.replace(text.size() - kCppCure.size(), kCppCure.size(), "ndarray.copy or Tensor.contiguous");
  const nb::str message = message_text(text);
  if (message.is_valid()) PyErr_SetObject(type.ptr(), message.ptr());
}

template <class Kind>
bool is(const Error& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

const char* name_of(const Error& error) {
  if (is<PlacementError>(error)) return "PlacementError";
  if (is<ValueError>(error)) return "ValueError";
  if (is<IndexError>(error)) return "IndexError";
  if (is<IoError>(error)) return "IoError";
  if (is<MemoryError>(error)) return "MemoryError";
  return is<DeviceError>(error) ? "DeviceError" : "Error";
}

}  // namespace

nb::str message_text(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

Unlocked::Unlocked() { released_state = PyEval_SaveThread(); }

Unlocked::~Unlocked() {
  take_gil();
  release_dropped();
}

Interruptible::Interruptible() { interrupt_check = check_signals; }

Interruptible::~Interruptible() { interrupt_check = nullptr; }

// Python's code may call the library itself, in ways that cannot be interrupted.
Relocked::Relocked() : interrupt_check_(std::exchange(interrupt_check, nullptr)) { take_gil(); }

Relocked::~Relocked() {
  released_state = PyEval_SaveThread();
  interrupt_check = interrupt_check_;
}

std::shared_ptr<const void> droppable_anywhere(std::shared_ptr<const void> held) {
  return std::shared_ptr<Dropped>(new Dropped{std::move(held)}, [](Dropped* entry) {
    Dropped* first = dropped;
    do {
      entry->next = first;
    } while (!dropped.compare_exchange_weak(first, entry));
    ++entering;
    // If Python's queue is full, the next call of the library does it.
    if (first == nullptr && exiting_thread.load() == std::thread::id()) Py_AddPendingCall(release_dropped, nullptr);
    --entering;
  });
}

void install_bridge() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise_as(name_of(error), error);
    }
  });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(prepare_exit));
}

}  // namespace featcache::python
