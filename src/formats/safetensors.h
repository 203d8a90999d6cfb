// The header of a safetensors file, and the index of a set of shards.
//
// A file is the header's length in 8 little-endian bytes, the header, which is a JSON object with an entry for each
// tensor, and the tensors' packed little-endian elements.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "featcache/array.h"
#include "io/file.h"

namespace featcache {

struct StoredTensor {
  /// As the file says it, such as "BF16".
  std::string type_name;
  /// Nothing for a type that featcache cannot read.
  std::optional<DType> dtype;
  Shape shape;
  /// Where its elements lie in the file.
  int64_t begin = 0;
  int64_t end = 0;
};

/// Whether a file with these first bytes, of which 9 are needed, is meant to be one.
bool starts_as_safetensors(std::string_view start);

/// Whether its header is whole and is JSON, whatever that says and whatever follows. No other file is so by chance.
bool has_safetensors_header(const File& file);

/// By name. Throws an IoError unless the tensors fill the rest of the file exactly, each with the size of its shape.
std::map<std::string, StoredTensor> read_safetensors_header(const File& file);

/// From a file such as model.safetensors.index.json: the path of each tensor's shard, by its name.
std::map<std::string, std::filesystem::path> read_safetensors_index(const File& file);

}  // namespace featcache
