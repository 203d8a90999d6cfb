#include "dataset/import/node_values.h"

#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>

#include "dataset/import/elements.h"
#include "formats/text/cells.h"
#include "runtime/arrays.h"
#include "runtime/float_arrays.h"

namespace featcache {
namespace {

[[noreturn]] void reject_number(const TextTable::Rows& row, size_t column) {
  const std::string_view cell = row[column];
  if (is_missing(cell)) row.reject(column, "is a missing value; fill it in, or write nan");
  if (row.decimal_mark() == '.' && number_in(cell, ','))
    row.reject(column,
               "has a comma; if that is the decimal mark give --decimal-comma, or else save numbers without it");
  if (row.decimal_mark() == ',' && number_in(cell, '.'))
    row.reject(column, "has a point, but the numbers have decimal commas; save them without thousands separators");
  row.reject(column, "is not a number; to leave columns out, choose the others as FILE:COLUMNS");
}

/// Returns whether it is finite.
bool encode_float(const TextTable::Rows& row, size_t column, FloatType type, std::byte* to) {
  const std::optional<double> value = number_in(row[column], row.decimal_mark());
  if (!value) reject_number(row, column);
  if (!store_float(*value, type, to)) row.reject(column, fmt::format("is too large for {}", dtype_of(type).name()));
  return std::isfinite(*value);
}

std::optional<int64_t> whole_label_in(std::string_view cell, char decimal_mark) {
  const std::optional<int64_t> whole = whole_number_in(cell, decimal_mark);
  const std::string word = whole ? "" : folded(cell);
  return (word == "true" || word == "false") && word.size() == cell.size() ? word == "true" : whole;
}

/// What a first pass finds in the labels' cells.
struct LabelSurvey {
  int64_t missing = 0;
  bool has_fractions = false;
  bool has_negatives = false;
  /// The places of the first of each.
  std::string number;
  std::string word;

  void add(const TextTable::Rows& row, size_t column) {
    const std::string_view cell = row[column];
    if (is_missing(cell)) {
      ++missing;
      return;
    }
    const std::optional<double> value = number_in(cell, row.decimal_mark());
    if (std::string& first = value ? number : word; first.empty())
      first = fmt::format("{}: {}", row.place(column), excerpt(cell));
    has_fractions |= value && !whole_label_in(cell, row.decimal_mark());
    has_negatives |= value.value_or(0) < 0;
  }
};

NameTable sorted_classes(const Workspace& work, NodeTables inputs) {
  const NodeTable& input = inputs[0];
  if (input.columns.size() > 1)
    fail<ValueError>(
        "{} has text in its {} columns of labels; choose one as FILE:COLUMN, or give --separator labels=none",
        input.table.name(), input.columns.size());
  constexpr int64_t kMaxClassBytes = int64_t{1} << 30;
  const int64_t room = std::min(work.spare_bytes() / 4, kMaxClassBytes);
  NameTable found(room);
  for (const NodeTable& own : inputs) {
    own.table.for_each_row(
        [&](const TextTable::Rows& row) {
          if (!is_missing(row[own.columns[0]])) found.add(name_in(row, own.columns[0]));
        },
        work.step("finding classes"));
  }
  std::vector<int64_t> order(found.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t number) { return found.name(number); });
  NameTable sorted(room);
  for (const int64_t number : order) sorted.add(found.name(number));
  return sorted;
}

void write_floats(Workspace& work, NodeTables inputs, Nodes& nodes, const std::filesystem::path& path,
                  bool takes_missing) {
  GrowingNpy out(path, work.options.dtype.value_or(kFloat32), {std::ssize(inputs[0].columns)});
  const FloatType type = float_type(out.dtype(), "the features");
  std::atomic<int64_t> not_finite = 0;
  const auto encode = [&](const TextTable::Rows& row, size_t column, std::byte* to) {
    const bool is_gap = takes_missing && is_missing(row[column]);
    if (is_gap) store_float(NAN, type, to);
    if (is_gap || !encode_float(row, column, type, to)) ++not_finite;
  };
  write_tables(work, inputs, nodes, encode, out, {}, "writing features");
  out.finish();
  if (not_finite > 0)
    work.note("{}: {} of the features are NaN or infinite.", inputs[0].table.name(), not_finite.load());
}

}  // namespace

Array as_floats(const Array& piece, DType dtype, const std::string& name, int64_t first) {
  if (piece.dtype() == dtype) return piece;
  Array result = Array::empty(piece.shape(), dtype);
  const FloatType type = float_type(dtype, "the features");
  const std::vector<double> numbers = numbers_in(piece, name);
  auto* to = elements<std::byte>(result);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    if (store_float(numbers[i], type, to + i * dtype.bytes)) continue;
    fail<ValueError>("{}, row {}: {} is too large for {}", name, first + i / (std::ssize(numbers) / piece.shape()[0]),
                     numbers[i], dtype.name());
  }
  return result;
}

void copy_stored_array(const Workspace& work, const StoredArray& array, const std::filesystem::path& path,
                       std::optional<DType> dtype, bool flat) {
  const Shape row_shape = row_shape_of(array.shape());
  work.writer.require_space(byte_size(array.shape(), dtype.value_or(array.dtype())));
  GrowingNpy out(path, dtype.value_or(array.dtype()), flat && row_shape == Shape{1} ? Shape() : row_shape);
  work.for_each_piece(array, "writing " + path.stem().string(), [&](const Array& piece, int64_t first) {
    out.append((dtype ? as_floats(piece, *dtype, array.name(), first) : piece).data(), piece.shape()[0]);
  });
  out.finish();
}

void write_feature_table(Workspace& work, NodeTables inputs, Nodes& nodes, const std::filesystem::path& path) {
  write_floats(work, inputs, nodes, path, /*takes_missing=*/false);
}

void write_attribute_columns(Workspace& work, NodeTables inputs, Nodes& nodes, const std::filesystem::path& path) {
  write_floats(work, inputs, nodes, path, /*takes_missing=*/true);
}

void write_label_table(Workspace& work, NodeTables inputs, Nodes& nodes, const std::filesystem::path& path) {
  const NodeTable& input = inputs[0];
  LabelSurvey survey;
  int64_t rows = 0;
  for (const NodeTable& own : inputs) {
    own.table.for_each_row(
        [&](const TextTable::Rows& row) {
          for (const size_t column : own.columns) survey.add(row, column);
          ++rows;
        },
        work.step("reading labels"));
  }
  const bool is_text = work.options.text_labels || !survey.word.empty();
  if (is_text && !work.options.text_labels && !survey.number.empty() && input.columns.size() == 1)
    fail<ValueError>("{} is text, but other labels are numbers; if they are all names of classes, give --text-labels",
                     survey.word);
  const NameTable classes = is_text ? sorted_classes(work, inputs) : NameTable(0);
  // -1 can stand for no label only if it is none.
  const bool has_gaps = survey.missing > 0 || rows < nodes.count();
  const bool is_float = !is_text && (survey.has_fractions || (has_gaps && survey.has_negatives));

  GrowingNpy out(path, is_float ? kFloat32 : kInt64,
                 input.columns.size() == 1 ? Shape() : Shape{std::ssize(input.columns)});
  const std::vector<std::byte> filler = no_label(out.dtype());
  const auto encode = [&](const TextTable::Rows& row, size_t column, std::byte* to) {
    if (is_missing(row[column])) {
      std::memcpy(to, filler.data(), filler.size());
    } else if (is_float) {
      encode_float(row, column, FloatType::kFloat32, to);
    } else {
      const int64_t label =
          is_text ? classes.find(name_in(row, column)) : whole_label_in(row[column], row.decimal_mark()).value_or(-1);
      std::memcpy(to, &label, sizeof label);
    }
  };
  const int64_t missing = survey.missing + std::ssize(input.columns) *
                                               write_tables(work, inputs, nodes, encode, out, filler, "writing labels");
  out.finish();
  if (missing > 0)
    work.note("{}: {} labels are missing, and became {}.", input.table.name(), missing, is_float ? "NaN" : "-1");
  if (!is_text) return;
  const std::filesystem::path names = work.writer.add_file("class_names", ".txt");
  classes.save(names);
  work.note("The labels are {} classes, numbered as in {}.", classes.size(), names.filename().string());
}

std::vector<std::byte> no_label(DType dtype) {
  std::vector<std::byte> element(dtype.bytes, dtype.kind == DType::Kind::kInt ? std::byte{0xff} : std::byte{0});
  if (dtype == kFloat16 || dtype == kBFloat16 || dtype == kFloat32 || dtype == kFloat64)
    store_float(NAN, float_type(dtype, "the labels"), element.data());
  return element;
}

}  // namespace featcache
