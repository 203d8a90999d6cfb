#include "formats/stored_array.h"

#include <algorithm>
#include <cassert>

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/coding.h"
#include "runtime/ids.h"

namespace featcache {

StoredArray::StoredArray(File file, NpyHeader header)
    : name_(file.path().string()), header_(std::move(header)), file_(std::make_shared<File>(std::move(file))) {
  file_->require_size(header_.data_end);
}

StoredArray::StoredArray(std::string name, const Array& elements)
    : name_(std::move(name)), header_{elements.dtype(), elements.shape()}, elements_(elements) {}

StoredArray::StoredArray(std::shared_ptr<const TableFiles> table)
    : name_(table->name()),
      header_{table->format().dtype, with_rows(table->num_rows(), table->format().row_shape)},
      table_(std::move(table)) {}

StoredArray StoredArray::from_npy(File file) {
  NpyHeader header = read_npy_header(file);
  return {std::move(file), std::move(header)};
}

Array StoredArray::read(int64_t begin, int64_t end, size_t axis) const {
  Shape part = shape();
  part[axis] = end - begin;
  if (byte_size(part, dtype()) == 0) return Array::empty(part, dtype());
  if (elements_)
    return Array::copy_of(relaid(*elements_, begin * elements_->strides()[axis], dtype(), part, elements_->strides()));
  if (table_) {
    assert(axis == 0);
    const RowFormat& format = table_->format();
    Array rows = format.stored_rows(part[0]);
    table_->read(begin, part[0], elements<void>(rows));
    if (!format.is_quantized()) return rows;
    Array decoded = Array::empty(part, dtype());
    decode_rows({rows_of(rows), rows_of(decoded), part[0], format.width(), format.codec});
    return decoded;
  }

  const bool fortran = header_.fortran_order;
  Array stored = Array::empty(fortran ? Shape(part.rbegin(), part.rend()) : part, dtype());
  const int64_t step = stored.strides()[fortran ? part.size() - 1 - axis : axis];
  const int64_t run = step * (end - begin);
  for (int64_t i = 0, runs = byte_size(part, dtype()) / run; i < runs; ++i)
    file_->read(elements<std::byte>(stored) + i * run, run, header_.data_offset + (i * shape()[axis] + begin) * step);
  file_->require_unchanged();
  if (header_.big_endian) swap_bytes(stored, header_, name_);
  if (!fortran) return stored;
  return Array::copy_of(relaid(stored, 0, dtype(), part, {stored.strides().rbegin(), stored.strides().rend()}));
}

int64_t StoredArray::piece_length(size_t axis) const {
  constexpr int64_t kPieceBytes = int64_t{4} << 20;
  Shape one = shape();
  one[axis] = 1;
  // Elements may be widened to 8 bytes.
  const int64_t bytes = byte_size(one, dtype().bytes < 8 ? kInt64 : dtype());
  return bytes == 0 ? std::max<int64_t>(shape()[axis], 1) : ceil_div(kPieceBytes, bytes);
}

GrowingNpy::GrowingNpy(const std::filesystem::path& path, DType dtype, Shape row_shape)
    : file_(File::create(path)),
      dtype_(dtype),
      row_shape_(std::move(row_shape)),
      row_bytes_(byte_size(row_shape_, dtype)) {}

void GrowingNpy::write(int64_t first_row, const void* rows, int64_t count) {
  file_.write(rows, count * row_bytes_, kNpyDataOffset + first_row * row_bytes_);
  rows_ = std::max(rows_, first_row + count);
}

void GrowingNpy::append(const void* rows, int64_t count) {
  constexpr int64_t kWritebackBytes = int64_t{8} << 20;
  write(rows_, rows, count);
  const int64_t end = rows_ * row_bytes_ / kWritebackBytes * kWritebackBytes;
  if (end > written_back_) file_.start_writeback(written_back_, end - written_back_);
  written_back_ = end;
}

void GrowingNpy::finish() const {
  file_.write(npy_header_for(with_rows(rows_, row_shape_), dtype_).data(), kNpyDataOffset, 0);
  file_.sync();
}

IdWriter::IdWriter(const std::filesystem::path& path, DType dtype)
    : rows_(path, dtype, {}), buffer_(Array::empty({kBuffered}, dtype)), sink_(id_sink(buffer_)) {}

void IdWriter::flush() { rows_.append(buffer_.data(), std::exchange(buffered_, 0)); }

void IdWriter::finish() {
  flush();
  rows_.finish();
}

}  // namespace featcache
