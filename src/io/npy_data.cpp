// Loading, saving and converting the elements, declared in npy.h.
#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "io/npy.h"

namespace featcache {
namespace {

/// The file's elements in its own order of axes and of bytes.
Array map_elements(const File& file, const NpyHeader& header) {
  if (header.big_endian && header.dtype.kind == DType::Kind::kOpaque) {
    fail<IoError>(
        "{} holds big-endian records, dates or text; convert it with NumPy: a.astype(a.dtype.newbyteorder('<'))",
        file.path().string());
  }
  Shape strides;
  if (header.fortran_order) {
    strides = packed_strides({header.shape.rbegin(), header.shape.rend()}, header.dtype);
    std::ranges::reverse(strides);
  }
  const std::shared_ptr<const std::byte> mapping = file.map(header.data_end);
  return pageable_array(mapping.get() + header.data_offset, header.dtype, header.shape, strides, mapping);
}

Array native_copy(const Array& stored, const NpyHeader& header) {
  Array copy = Array::copy_of(stored);
  if (header.big_endian) {
    const int64_t unit = header.dtype.bytes / (header.dtype.kind == DType::Kind::kComplex ? 2 : 1);
    auto* bytes = elements<std::byte>(copy);
    const int64_t size = byte_size(copy.shape(), copy.dtype());
    for (int64_t at = 0; at < size; at += unit) std::reverse(bytes + at, bytes + at + unit);
  }
  return copy;
}

}  // namespace

Array load_npy(const std::filesystem::path& path) {
  const File file = File::open(path);
  const NpyHeader header = read_npy_header(file);
  const Array stored = map_elements(file, header);
  const bool aligned = header.data_offset % std::min<int64_t>(header.dtype.bytes & -header.dtype.bytes, 16) == 0;
  return header.is_native() && aligned ? stored : native_copy(stored, header);
}

void save_npy(const std::filesystem::path& path, const ArrayView& array) {
  const File file = create_npy(path, array.shape(), array.dtype());
  file.append(array.data(), byte_size(array.shape(), array.dtype()));
  file.sync();
}

void convert_npy(const std::filesystem::path& from, const std::filesystem::path& to) {
  constexpr int64_t kChunkBytes = int64_t{16} << 20;
  const File source = File::open(from);
  const NpyHeader header = read_npy_header(source);
  Array stored = map_elements(source, header);
  if (header.shape.empty()) stored = relaid(stored, 0, header.dtype, {1}, {});

  const File target = create_npy(to, header.shape, header.dtype);
  const int64_t rows = stored.shape()[0];
  const int64_t row_bytes = byte_size(row_shape_of(stored.shape()), header.dtype);
  const int64_t step = row_bytes == 0 ? rows : ceil_div(kChunkBytes, row_bytes);
  for (int64_t begin = 0; begin < rows; begin += step) {
    const Array chunk = native_copy(slice(stored, begin, std::min(rows, begin + step)), header);
    target.append(chunk.data(), chunk.shape()[0] * row_bytes);
  }
  target.sync();
}

}  // namespace featcache
