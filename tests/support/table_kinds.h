// Tables in each kind of file that a DiskFeature opens.
#pragma once

#include "support/tables.h"

namespace featcache::test {

inline constexpr Codec kCodecs[] = {Codec::kInt8, Codec::kInt4, Codec::kFloat8};

/// The kinds besides one plain .npy:
///
///     files                 three .npy files, of which the second is empty
///     raw                   two raw files, whose rows start at byte 5
///     safetensors           two numbered tensors among others, which start at no multiple of their elements' size
///     int8, int4, float8    quantised
inline constexpr const char* kFileKinds[] = {"files", "raw", "safetensors", "int8", "int4", "float8"};

/// kNone unless the kind, or the bottom of a stack such as "host:30%/int8", is quantised.
Codec codec_of(const std::string& layers);

/// A random table that this kind, or the bottom of this stack, holds exactly. It is float32 if that is quantised.
Array table_for(const std::string& layers, const Shape& shape, DType dtype = kFloat32, uint64_t seed = 0);
/// False for raw or float8 rows without bytes, and for safetensors of a type that the format lacks.
bool can_hold(const std::string& layers, const ArrayView& table);

struct SavedTable {
  std::vector<std::filesystem::path> files;
  DiskOptions options;

  [[nodiscard]] std::shared_ptr<Feature> open() const { return DiskFeature::open(files, options); }
};
SavedTable save_as(const std::string& kind, const Array& table, TempFolder& folder);

/// A safetensors file with this header, exactly, and then `data`.
std::string safetensors_bytes(const std::string& header, const std::string& data = "");

}  // namespace featcache::test
