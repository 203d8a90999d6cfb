#include "storage/rocks/key_reader.h"

#include <algorithm>
#include <cstring>

namespace featcache::rocks {
namespace {

constexpr int kReaderThreads = 16;
/// Of one MultiGet, which holds all of its rows at once.
constexpr int64_t kMaxRunKeys = 256;
constexpr int64_t kMaxRunBytes = int64_t{1} << 20;

}  // namespace

/// Threads take runs of the sorted keys until none is left. The one that finishes the last run reports.
class KeyReader::Batch {
 public:
  Batch(std::span<const int64_t> keys, int64_t run_keys, OnMissing on_missing, Completion done)
      : sorted_(keys), run_keys_(run_keys), on_missing_(std::move(on_missing)), done_(std::move(done)) {}

  [[nodiscard]] int64_t runs() const { return ceil_div(std::ssize(sorted_.entries()), run_keys_); }

  /// Reads one run, and returns whether there may be more.
  bool read_next(KeyReader& reader, const RowMap& out) {
    const int64_t run = next_++;
    if (run >= runs()) return false;
    const std::span<const IdAt> rest = sorted_.entries().subspan(run * run_keys_);
    const std::exception_ptr error = failed_ ? nullptr : error_of([&] {
      reader.read_run(rest.first(std::min(run_keys_, std::ssize(rest))), out, on_missing_);
    });
    if (error && !failed_.exchange(true)) error_ = error;
    if (++finished_ == runs()) std::exchange(done_, nullptr)(std::exchange(error_, nullptr));
    return true;
  }

 private:
  SortedIds sorted_;
  int64_t run_keys_;
  OnMissing on_missing_;
  Completion done_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> finished_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

KeyReader::KeyReader(LookUp look_up, int64_t row_bytes)
    : look_up_(std::move(look_up)), row_bytes_(row_bytes), tasks_(shared_threads<KeyReader, kReaderThreads>()) {}

KeyReader::~KeyReader() { closing_ = true; }

void KeyReader::read(std::span<const int64_t> keys, const RowMap& out, OnMissing on_missing, Completion done) {
  if (keys.empty()) return done(nullptr);
  // Even a small batch is shared out, as each key may have to wait for the disk.
  const int64_t most_keys = std::clamp<int64_t>(kMaxRunBytes / (row_bytes_ + 1), 1, kMaxRunKeys);
  const int64_t run_keys = std::min(most_keys, std::max<int64_t>(ceil_div(std::ssize(keys), kReaderThreads), 16));
  const auto batch = std::make_shared<Batch>(keys, run_keys, std::move(on_missing), std::move(done));
  const auto work = [this, batch, out] {
    while (!closing_ && batch->read_next(*this, out)) {
    }
  };
  tasks_.post(work);
  // From here on `done` will be called, so nothing may be thrown. One thread is enough.
  error_of([&] {
    for (int64_t more = std::min<int64_t>(batch->runs(), kReaderThreads); more > 1; --more) tasks_.post(work);
  });
}

void KeyReader::read_run(std::span<const IdAt> run, const RowMap& out, const OnMissing& on_missing) {
  std::vector<uint64_t> keys;
  keys.reserve(run.size());
  for (const IdAt& entry : run) {
    if (keys.empty() || keys.back() != entry.id) keys.push_back(entry.id);
  }
  lookups_ += std::ssize(keys);
  auto entry = run.begin();
  look_up_(keys, [&](uint64_t key, const std::byte* row) {
    for (; entry != run.end() && entry->id == key; ++entry) {
      if (row == nullptr) {
        on_missing(key, out[entry->position]);
      } else if (row_bytes_ > 0) {
        std::memcpy(out[entry->position], row, row_bytes_);
      }
    }
  });
}

}  // namespace featcache::rocks
