#include "dataset/import/typed/times.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "dataset/import/edge_sort.h"
#include "dataset/import/elements.h"
#include "formats/text/cells.h"
#include "formats/text/dates.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

constexpr int64_t kNanosecondsPerSecond = 1'000'000'000;
constexpr const char* kMissingTimeCure = "fill it in, or delete the row";

bool is_within_limit(int64_t time) { return time > -kTimeLimit && time < kTimeLimit; }

/// Several threads may call it.
class TimeReader {
 public:
  explicit TimeReader(const ImportOptions& options)
      : options_(options), ticks_per_second_(options.ticks_per_second.value_or(1)) {}

  int64_t read(const TextTable::Rows& row, size_t column) {
    const std::string_view cell = row[column];
    if (is_missing(cell) || cell == "NaT") row.reject(column, fmt::format("is a missing time; {}", kMissingTimeCure));
    const std::optional<int64_t> number =
        options_.time_format.empty() ? whole_number_in(cell, row.decimal_mark()) : std::nullopt;
    const std::optional<Moment> date = number ? std::nullopt : moment_in(cell, options_.time_format);
    const int64_t time = number ? *number : ticks_of(date ? *date : reject_unreadable(row, column), row, column);
    if (!is_within_limit(time)) row.reject(column, "is beyond 2^62; give times in a coarser unit");
    if (First& first = number ? first_number_ : first_date_; !first.is_taken && !first.is_taken.exchange(true))
      first.place = fmt::format("{}: {}", row.place(column), excerpt(cell));
    return time;
  }

  /// Once all are read. Returns whether they were dates.
  [[nodiscard]] bool require_one_kind() const {
    if (first_number_.is_taken && first_date_.is_taken)
      fail<ValueError>("{} is a number, but {} is a date; write all times in one way", first_number_.place,
                       first_date_.place);
    return first_date_.is_taken;
  }

 private:
  struct First {
    std::atomic<bool> is_taken = false;
    std::string place;
  };

  [[noreturn]] Moment reject_unreadable(const TextTable::Rows& row, size_t column) const {
    if (!options_.time_format.empty())
      row.reject(column, fmt::format("is no date of the form {:?}; mend it, or --time-format", options_.time_format));
    if (number_in(row[column], row.decimal_mark()))
      row.reject(column, "is not an exact whole number; give times in a unit in which they are, such as milliseconds");
    row.reject(column,
               "is neither a whole number nor a date such as 2009-03-29 or 2009-03-29T06:00:00; mend it, or give its "
               "form as in --time-format %d/%m/%Y");
  }

  [[nodiscard]] int64_t ticks_of(const Moment& date, const TextTable::Rows& row, size_t column) const {
    const int64_t tick = kNanosecondsPerSecond / ticks_per_second_;
    // Rounding would let a seed see what came just after it.
    if (date.nanoseconds % tick != 0)
      row.reject(column, "is finer than the unit of times; give --time-unit ms, us or ns");
    if (std::abs(date.seconds) >= kTimeLimit / ticks_per_second_) return kTimeLimit;
    return date.seconds * ticks_per_second_ + date.nanoseconds / tick;
  }

  const ImportOptions& options_;
  int64_t ticks_per_second_;
  First first_number_;
  First first_date_;
};

}  // namespace

TimeKind write_times(Workspace& work, NodeTables inputs, Nodes& nodes) {
  const std::string name = inputs[0].table.name();
  if (inputs[0].columns.size() != 1)
    fail<ValueError>("{} gives {} columns, but times are one; choose it as FILE:COLUMN", name,
                     inputs[0].columns.size());
  GrowingNpy out(work.writer.add_file("times"), kInt64, {});
  TimeReader reader(work.options);
  const auto encode = [&](const TextTable::Rows& row, size_t column, std::byte* to) {
    const int64_t time = reader.read(row, column);
    std::memcpy(to, &time, sizeof time);
  };
  write_tables(work, inputs, nodes, encode, out, {}, "writing times");
  const bool are_dates = reader.require_one_kind();
  if (are_dates) {
    const int64_t ticks = work.options.ticks_per_second.value_or(1);
    work.note("{}: dates became {}seconds since 1970, in UTC.", name,
              ticks == 1                       ? ""
              : ticks == 1000                  ? "milli"
              : ticks == kNanosecondsPerSecond ? "nano"
                                               : "micro");
  }
  out.finish();
  return are_dates ? TimeKind::kDates : TimeKind::kNumbers;
}

TimeKind write_times(Workspace& work, const StoredArray& array, Nodes& nodes) {
  const Shape& shape = array.shape();
  if (shape.empty() || (shape.size() > 1 && row_shape_of(shape) != Shape{1}) ||
      array.dtype().kind == DType::Kind::kOpaque)
    fail<ValueError>(
        "{} must be a list of whole numbers to give times; save dates as astype(\"datetime64[s]\").astype(int)",
        array.name());
  nodes.fix(shape[0], array.name());
  GrowingNpy out(work.writer.add_file("times"), kInt64, {});
  work.for_each_piece(array, "writing times", [&](const Array& piece, int64_t first) {
    const bool are_floats = piece.dtype().kind != DType::Kind::kInt && piece.dtype().kind != DType::Kind::kUInt;
    const double exact_below = piece.dtype() == kFloat64 ? 0x1p53 : 0x1p24;
    for (int64_t index = first; const double time : numbers_in(piece, array.name())) {
      if (!(std::abs(time) < (are_floats ? exact_below : 0x1p62)) || time != std::floor(time)) {
        fail<ValueError>("{}, index {}: {} is a missing time, or not an exact whole number; {}", array.name(), index,
                         time, kMissingTimeCure);
      }
      ++index;
    }
    out.append(ids_in(piece, array.name(), first).data(), piece.shape()[0]);
  });
  out.finish();
  return TimeKind::kNumbers;
}

void write_times_by_key(Workspace& work, const EdgeSpool& key, const std::filesystem::path& times_of_targets) {
  const Array times = load_npy(times_of_targets);
  IdWriter out(work.writer.add_file("times"), kInt64);
  const ByteProgress progress = work.step("writing times");
  key.for_each_block([&](std::span<const int64_t> ends) {
    for (size_t at = 1; at < ends.size(); at += 2) out.add(elements<int64_t>(times)[ends[at]]);
    progress(out.count(), key.count());
  });
  out.finish();
}

}  // namespace featcache
