// A row goes one of three ways. In a long run of new rows it is written to its place at once. Otherwise it is
// *buffered*. A full buffer is sorted: its long runs are then written to their places too, and the rest is *spilled* to
// a scratch file, by region of the table. Closing fills in each region from there. A row written to its place at random
// would cost the disk a read and a write of a whole block.
//
// The last write must win, and the order of precedence is: buffer, later spills, earlier spills, the file. So a row
// passes the buffer only if it has never been written, and passes the spills only if it has never been spilled.
#include <algorithm>
#include <cstring>

#include "base/completion.h"
#include "base/fail.h"
#include "base/mutex.h"
#include "base/process.h"
#include "featcache/out_of_core.h"
#include "io/spilled_runs.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"
#include "runtime/sorted_ids.h"
#include "runtime/working_memory.h"
#include "storage/new_table_file.h"

namespace featcache {
namespace {

/// A run of this size is worth a write of its own.
constexpr int64_t kLongRunBytes = int64_t{64} << 10;
/// Whether a row has been spilled is noted for so many together.
constexpr int64_t kRowsPerSpillMark = 64;
/// A buffered row's id, and its entry while the buffer is sorted, with the pool's rounding.
constexpr int64_t kBookkeepingPerBufferedRow = 28;

RowFormat checked_format(const Shape& row_shape, DType dtype) {
  if (dtype == kFloat8) fail<ValueError>("a RowWriter writes no float8; write float32, and quantize that");
  return {row_shape, dtype};
}

}  // namespace

class RowWriter::Rows {
 public:
  Rows(const std::filesystem::path& path, int64_t num_rows, const RowFormat& format, const RowWriterOptions& options)
      : format_(format),
        num_rows_(num_rows),
        row_bytes_(format.row_bytes()),
        memory_bytes_(options.memory.bytes(byte_size({num_rows, row_bytes_}, kUInt8))),
        // Up to three pieces are in memory at once: the caller's rows as copied, their ids, and records on their way.
        piece_rows_(std::max<int64_t>(std::min(memory_bytes_ / 16, int64_t{8} << 20) / record_bytes(), 1)),
        capacity_(std::clamp<int64_t>(
            (memory_bytes_ - 3 * piece_rows_ * record_bytes()) / (row_bytes_ + kBookkeepingPerBufferedRow), 1,
            std::max<int64_t>(num_rows, 1))),
        open_(std::make_unique<Open>(NewTableFile(path, num_rows, format))) {
    open_->written.resize(num_rows);
    open_->spill_marks.resize(ceil_div(num_rows, kRowsPerSpillMark));
  }

  void write(const ArrayView& ids, const ArrayView& rows, Stream stream) {
    const IdRange range{num_rows_, "id", "rows"};
    check_id_array(ids, range);
    if (const Shape shape = with_rows(ids.size(), format_.row_shape);
        rows.shape() != shape || rows.dtype() != format_.dtype) {
      fail<ValueError>("the rows are {} {}, but {} rows of this table are {} {}", shape_text(rows.shape()),
                       rows.dtype().name(), ids.size(), shape_text(shape), format_.dtype.name());
    }
    require_reachable(rows.placement());
    const Array host_ids = readable_on_host(ids, stream);
    check_range(host_ids, range);
    mark_.require_own("RowWriter");
    const Lock lock(mutex_);
    require_open();
    for (int64_t begin = 0; begin < ids.size(); begin += piece_rows_) {
      const int64_t end = std::min(ids.size(), begin + piece_rows_);
      Array piece = slice(Array::borrow(rows), begin, end);
      if (const bool on_device = piece.placement().on_device(); on_device || !is_packed(piece))
        piece = Array::copy_of(piece, on_device ? Placement::pinned() : Placement::cpu(), stream);
      const Array piece_ids = checked_ids(slice(host_ids, begin, end), range, kInt64, Placement::cpu(), {});
      if (const std::exception_ptr error = error_of([&] {
            mutex_.assume_held();
            take(piece_ids.values<int64_t>(), rows_of(piece).base);
          }))
        give_up(error);
    }
  }

  void close() {
    mark_.require_own("RowWriter");
    const Lock lock(mutex_);
    if (!open_ && !failure_) return;
    require_open();
    if (const int64_t missing = num_rows_ - open_->num_written; missing > 0) {
      const std::vector<bool>& written = open_->written;
      fail<ValueError>("cannot close {}: {} of its {} rows {} never written, the first being row {}",
                       open_->file.path().string(), missing, num_rows_, missing == 1 ? "was" : "were",
                       std::find(written.begin(), written.end(), false) - written.begin());
    }
    if (const std::exception_ptr error = error_of([this] {
          mutex_.assume_held();
          empty_buffer();
          fill_in_spills();
          open_->file.publish();
        }))
      give_up(error);
    open_ = nullptr;
  }

 private:
  /// All that is freed at the end.
  struct Open {
    explicit Open(NewTableFile table) : file(std::move(table)) {}

    NewTableFile file;
    std::vector<bool> written;
    int64_t num_written = 0;
    std::vector<bool> spill_marks;
    /// Made when the first row is buffered: `capacity_` ids, and then as many rows.
    std::optional<WorkingMemory> buffer;
    int64_t buffered = 0;
    /// A record is an id and its row, and a bucket is a region of `capacity_` rows.
    std::optional<SpilledRuns> spills;
  };

  [[nodiscard]] int64_t record_bytes() const { return int64_t{sizeof(int64_t)} + row_bytes_; }
  [[nodiscard]] bool is_long(int64_t rows) const { return rows * row_bytes_ >= kLongRunBytes || rows == num_rows_; }
  [[nodiscard]] int64_t* buffered_ids() const REQUIRES(mutex_) { return reinterpret_cast<int64_t*>(buffer()); }
  [[nodiscard]] std::byte* buffered_row(int64_t position) const REQUIRES(mutex_) {
    return buffer() + capacity_ * sizeof(int64_t) + position * row_bytes_;
  }
  [[nodiscard]] std::byte* buffer() const REQUIRES(mutex_) {
    return (open_->buffer ? *open_->buffer : open_->buffer.emplace(capacity_ * record_bytes())).data();
  }

  void require_open() const REQUIRES(mutex_) {
    if (failure_) std::rethrow_exception(failure_);
    if (!open_) fail<ValueError>("the RowWriter is closed");
  }

  /// Some rows of earlier calls may not have reached the disk, so the table can no longer be completed.
  [[noreturn]] void give_up(const std::exception_ptr& error) REQUIRES(mutex_) {
    failure_ = error;
    open_ = nullptr;
    std::rethrow_exception(error);
  }

  void take(std::span<const int64_t> ids, const std::byte* rows) REQUIRES(mutex_) {
    for (int64_t begin = 0, end = 0; begin < std::ssize(ids); begin = end) {
      bool all_new = true;
      do {
        const bool is_new = !open_->written[ids[end]];
        open_->written[ids[end]] = true;
        open_->num_written += is_new ? 1 : 0;
        all_new &= is_new;
        ++end;
      } while (end < std::ssize(ids) && ids[end] == ids[end - 1] + 1);
      if (all_new && is_long(end - begin)) {
        open_->file.write(ids[begin], end - begin, rows + begin * row_bytes_);
        continue;
      }
      for (int64_t i = begin; i < end && row_bytes_ > 0; ++i) {
        if (open_->buffered == capacity_) empty_buffer();
        buffered_ids()[open_->buffered] = ids[i];
        std::memcpy(buffered_row(open_->buffered++), rows + i * row_bytes_, row_bytes_);
      }
    }
  }

  void empty_buffer() REQUIRES(mutex_) {
    if (open_->buffered == 0) return;
    const SortedIds sorted({buffered_ids(), static_cast<size_t>(std::exchange(open_->buffered, 0))});
    auto* entries = elements<IdAt>(sorted.storage());
    int64_t distinct = 0;
    for (const IdAt entry : sorted.entries()) {
      const bool repeats = distinct > 0 && entries[distinct - 1].id == entry.id;
      if (!repeats || entry.position > entries[distinct - 1].position)
        entries[repeats ? distinct - 1 : distinct++] = entry;
    }

    // The rows that are left to spill move to the front.
    int64_t left = 0;
    for (int64_t begin = 0, end = 0; begin < distinct; begin = end) {
      bool was_spilled = false;
      do {
        was_spilled |= open_->spill_marks[entries[end].id / kRowsPerSpillMark];
        ++end;
      } while (end < distinct && entries[end].id == entries[end - 1].id + 1);
      if (!was_spilled && is_long(end - begin)) {
        write_run({entries + begin, entries + end});
      } else {
        for (int64_t i = begin; i < end; ++i) entries[left++] = entries[i];
      }
    }
    if (left > 0) spill({entries, entries + left});
  }

  void write_run(std::span<const IdAt> run) REQUIRES(mutex_) {
    const Array piece = Array::empty({std::min(piece_rows_, std::ssize(run)), row_bytes_}, kUInt8);
    const RowMap rows = rows_of(piece);
    for (int64_t begin = 0; begin < std::ssize(run); begin += piece_rows_) {
      const int64_t count = std::min(piece_rows_, std::ssize(run) - begin);
      for (int64_t i = 0; i < count; ++i) std::memcpy(rows[i], buffered_row(run[begin + i].position), row_bytes_);
      open_->file.write(static_cast<int64_t>(run[begin].id), count, piece.data());
    }
  }

  void spill(std::span<const IdAt> entries) REQUIRES(mutex_) {
    SpilledRuns& spills =
        open_->spills ? *open_->spills : open_->spills.emplace(open_->file.scratch_file(), record_bytes());
    spills.start_run();
    const Array piece = Array::empty({piece_rows_, record_bytes()}, kUInt8);
    const RowMap records = rows_of(piece);
    for (auto entry = entries.begin(); entry != entries.end();) {
      const int64_t region = static_cast<int64_t>(entry->id) / capacity_;
      const auto region_end = static_cast<uint64_t>((region + 1) * capacity_);
      int64_t count = 0;
      for (; entry != entries.end() && entry->id < region_end && count < piece_rows_; ++entry, ++count) {
        open_->spill_marks[entry->id / kRowsPerSpillMark] = true;
        std::memcpy(records[count], &entry->id, sizeof entry->id);
        std::memcpy(records[count] + sizeof entry->id, buffered_row(entry->position), row_bytes_);
      }
      spills.add(region, piece.data(), count);
    }
  }

  /// The buffer, which is empty by now, holds each region in turn.
  void fill_in_spills() REQUIRES(mutex_) {
    if (!open_->spills) return;
    SpilledRuns& spills = *open_->spills;
    const Array piece = Array::empty({piece_rows_, record_bytes()}, kUInt8);
    const RowMap records = rows_of(piece);
    std::byte* const rows = buffered_row(0);
    const bool has_rows_in_place = open_->file.is_written_to();
    while (const std::optional<int64_t> region = spills.next_bucket()) {
      const int64_t first = *region * capacity_;
      const int64_t count = std::min(capacity_, num_rows_ - first);
      if (has_rows_in_place) open_->file.read(first, count, rows);
      spills.take_next_bucket({records.base, static_cast<size_t>(piece.size())}, [&](int64_t taken) {
        for (int64_t i = 0; i < taken; ++i) {
          int64_t id = 0;
          std::memcpy(&id, records[i], sizeof id);
          std::memcpy(rows + (id - first) * row_bytes_, records[i] + sizeof id, row_bytes_);
        }
      });
      open_->file.write(first, count, rows);
    }
  }

  const RowFormat format_;
  const int64_t num_rows_;
  const int64_t row_bytes_;
  const int64_t memory_bytes_;
  const int64_t piece_rows_;
  /// The rows in a full buffer.
  const int64_t capacity_;
  ProcessMark mark_;
  Mutex mutex_;
  std::unique_ptr<Open> open_ GUARDED_BY(mutex_);
  std::exception_ptr failure_ GUARDED_BY(mutex_);
};

RowWriter::RowWriter(const std::filesystem::path& file, int64_t num_rows, const Shape& row_shape, DType dtype,
                     const RowWriterOptions& options)
    : rows_(make_process_bound<Rows>(file, num_rows, checked_format(row_shape, dtype), options)) {}

void RowWriter::write(const ArrayView& ids, const ArrayView& rows, Stream stream) { rows_->write(ids, rows, stream); }

void RowWriter::close() { rows_->close(); }

}  // namespace featcache
