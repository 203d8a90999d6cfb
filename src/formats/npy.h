// NumPy's .npy format, versions 1.0 to 3.0.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "featcache/array.h"
#include "io/file.h"
#include "runtime/row_format.h"

namespace featcache {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  DType dtype;
  Shape shape;
  /// Both are false wherever they make no difference to the bytes.
  bool fortran_order = false;
  bool big_endian = false;
  int64_t data_offset = 0;
  /// The size that the file must have.
  int64_t data_end = 0;
  /// Of NumPy's strings, which are 1 for bytes and 4 for Unicode. Otherwise 0.
  int64_t character_bytes = 0;
  /// Set if each element is a quantised row. It is a record whose first field has no bytes, and says what the row is:
  /// ('featcache_int8_v1', '|u1', (0, 128)) has the codec, the version of its layout, and after a 0 the row's shape.
  std::optional<RowFormat> quantized = std::nullopt;

  /// Whether the bytes are a packed array as this machine lays it out.
  [[nodiscard]] bool is_native() const { return !fortran_order && !big_endian; }
  /// Only if there is a first dimension.
  [[nodiscard]] RowFormat row_format() const;
};

/// Throws an IoError if the header is damaged or the file is too short for it.
NpyHeader read_npy_header(const File& file);

/// The same, for a file whose rows are to be used as they lie. Throws a ValueError if they cannot be.
NpyHeader read_table_header(const File& file);

/// The file's elements, read-only. They are mapped if the file `is_native` and aligned, and otherwise converted in
/// memory.
Array load_npy(const std::filesystem::path& path);

/// Turns packed elements of a big-endian file into this machine's. `name` is the file's.
void swap_bytes(const Array& packed, const NpyHeader& header, const std::string& name);

/// Where the elements start in the files that are written here, so that rows straddle as few disk blocks as they can.
inline constexpr int64_t kNpyDataOffset = 4096;
/// NumPy has no bfloat16, so that is a record with one uint16 field of this name.
std::string npy_header_for(const Shape& shape, DType dtype);
std::string npy_header_for(int64_t num_rows, const RowFormat& format);
/// Creates a file with that header, for the caller to append the elements to.
File create_npy(const std::filesystem::path& path, const Shape& shape, DType dtype);

/// The header of a changed copy of `file`. It says the same, and its elements start as `create_npy`'s do, but its
/// spacing differs from the file's and follows from `salt`. A checksum of the header thus tells the copies apart.
std::string header_for_copy(const File& file, const NpyHeader& header, uint64_t salt);

/// Writes a packed host array to a new file, and syncs it.
void save_npy(const std::filesystem::path& path, const ArrayView& array);

}  // namespace featcache
