// Loading and saving the elements, declared in npy.h.
#include <algorithm>

#include "base/fail.h"
#include "formats/npy.h"
#include "io/mapped_file.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

/// The file's elements in its own order of axes and of bytes.
Array map_elements(File file, const NpyHeader& header) {
  Shape strides;
  if (header.fortran_order) {
    strides = packed_strides({header.shape.rbegin(), header.shape.rend()}, header.dtype);
    std::ranges::reverse(strides);
  }
  const std::shared_ptr<const std::byte> mapping = MappedFile::map(std::move(file), header.data_end);
  return array_at(Placement::cpu(), mapping.get() + header.data_offset, header.dtype, header.shape, strides, mapping);
}

}  // namespace

void swap_bytes(const Array& packed, const NpyHeader& header, const std::string& name) {
  const DType dtype = header.dtype;
  if (dtype.kind == DType::Kind::kOpaque && header.character_bytes == 0) {
    fail<IoError>("{} holds big-endian records or dates; convert it with NumPy: a.astype(a.dtype.newbyteorder('<'))",
                  name);
  }
  const int64_t unit =
      header.character_bytes > 0 ? header.character_bytes : dtype.bytes / (dtype.kind == DType::Kind::kComplex ? 2 : 1);
  auto* bytes = elements<std::byte>(packed);
  for (int64_t at = 0, size = byte_size(packed.shape(), dtype); at < size; at += unit)
    std::reverse(bytes + at, bytes + at + unit);
}

Array load_npy(const std::filesystem::path& path) {
  File file = File::open(path);
  const NpyHeader header = read_npy_header(file);
  Array stored = map_elements(std::move(file), header);
  const bool aligned = header.data_offset % std::min<int64_t>(header.dtype.bytes & -header.dtype.bytes, 16) == 0;
  if (header.is_native() && aligned) return stored;
  Array copy = Array::copy_of(stored);
  if (header.big_endian) swap_bytes(copy, header, path.string());
  return copy;
}

void save_npy(const std::filesystem::path& path, const ArrayView& array) {
  const File file = create_npy(path, array.shape(), array.dtype());
  file.append(array.data(), byte_size(array.shape(), array.dtype()));
  file.sync();
}

}  // namespace featcache
