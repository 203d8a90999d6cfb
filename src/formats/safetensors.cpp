#include "formats/safetensors.h"

#include <algorithm>
#include <set>
#include <vector>

#include "base/fail.h"
#include "formats/json_file.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

constexpr int64_t kLengthBytes = 8;
/// The format allows 100 MB, which would take gigabytes to parse. This is enough for about 300,000 tensors.
constexpr int64_t kMaxJsonTextBytes = int64_t{32} << 20;
constexpr size_t kMaxTensorDimensions = 64;

std::optional<DType> dtype_of_name(std::string_view name) {
  using Kind = DType::Kind;
  static const std::map<std::string_view, DType> types{
      {"BOOL", kBool},           {"U8", kUInt8},           {"I8", {Kind::kInt, 1}},
      {"U16", {Kind::kUInt, 2}}, {"I16", {Kind::kInt, 2}}, {"U32", {Kind::kUInt, 4}},
      {"I32", kInt32},           {"U64", kUInt64},         {"I64", kInt64},
      {"F8_E4M3", kFloat8},      {"F16", kFloat16},        {"BF16", kBFloat16},
      {"F32", kFloat32},         {"F64", kFloat64},        {"C64", {Kind::kComplex, 8}}};
  const auto found = types.find(name);
  return found != types.end() ? std::optional(found->second) : std::nullopt;
}

int64_t header_length(const File& file) {
  int64_t length = 0;
  file.read(&length, kLengthBytes, 0);
  return length;
}

StoredTensor parse_tensor(const Json& entry, int64_t data_offset) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) fail<ValueError>("\"dtype\" must be a text");
  StoredTensor tensor{type->get<std::string>(), dtype_of_name(type->get<std::string>()), counts_in(entry, "shape")};
  if (tensor.shape.size() > kMaxTensorDimensions)
    fail<ValueError>("the shape has more than {} dimensions", kMaxTensorDimensions);
  const std::vector<int64_t> range = counts_in(entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1] || range[1] > INT64_MAX - data_offset)
    fail<ValueError>("\"data_offsets\" must be a start and an end");
  tensor.begin = data_offset + range[0];
  tensor.end = data_offset + range[1];
  if (tensor.dtype && byte_size(tensor.shape, *tensor.dtype) != range[1] - range[0]) {
    fail<ValueError>("it has {} bytes, but {} {} are {}", range[1] - range[0], shape_text(tensor.shape),
                     tensor.type_name, byte_size(tensor.shape, *tensor.dtype));
  }
  return tensor;
}

/// Returns where the last one ends. Of a name that the header repeats, only one entry is seen here, so that shows as a
/// gap.
int64_t require_no_gaps(const std::map<std::string, StoredTensor>& tensors, int64_t data_offset) {
  std::multiset<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [name, tensor] : tensors) ranges.emplace(tensor.begin, tensor.end);
  int64_t filled = data_offset;
  for (const auto& [begin, end] : ranges) {
    if (begin != filled)
      fail<ValueError>("its tensors {} at byte {}", begin < filled ? "overlap" : "leave a gap",
                       std::min(begin, filled));
    filled = end;
  }
  return filled;
}

}  // namespace

bool starts_as_safetensors(std::string_view start) {
  // No header has 4 GiB, so the upper half of the length is zeros.
  return std::ssize(start) > kLengthBytes && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

bool has_safetensors_header(const File& file) {
  if (!starts_as_safetensors(file.read_text(std::min(file.size(), kLengthBytes + 1), 0))) return false;
  const int64_t length = header_length(file);
  return length <= std::min(kMaxJsonTextBytes, file.size() - kLengthBytes) &&
         Json::accept(file.read_text(length, kLengthBytes));
}

std::map<std::string, StoredTensor> read_safetensors_header(const File& file) {
  const std::string path = file.path().string();
  const std::string start = file.read_text(kLengthBytes + 1, 0);
  if (!starts_as_safetensors(start)) fail<IoError>("{} is not a safetensors file", path);
  const int64_t length = header_length(file);
  if (length > kMaxJsonTextBytes)
    fail<IoError>("cannot use the header of {}: it claims {} bytes, and the most is {}", path, length,
                  kMaxJsonTextBytes);

  const int64_t data_offset = kLengthBytes + length;
  std::map<std::string, StoredTensor> tensors;
  int64_t data_end = 0;
  read_json(file.read_text(length, kLengthBytes), file.path(), [&](const Json& header) {
    for (const auto& [name, entry] : header.items()) {
      try {
        if (name != "__metadata__") tensors[name] = parse_tensor(entry, data_offset);
      } catch (const ValueError& error) {
        fail<ValueError>("the tensor {:?}: {}", name.substr(0, 200), error.what());
      }
    }
    data_end = require_no_gaps(tensors, data_offset);
  });
  file.require_size(data_end);
  if (file.size() > data_end)
    fail<IoError>("{} is damaged: its tensors end at byte {}, but it has {} bytes", path, data_end, file.size());
  return tensors;
}

std::map<std::string, std::filesystem::path> read_safetensors_index(const File& file) {
  const std::string path = file.path().string();
  if (file.size() > kMaxJsonTextBytes)
    fail<IoError>("{} has {} bytes, but an index has at most {}", path, file.size(), kMaxJsonTextBytes);
  std::map<std::string, std::filesystem::path> shards;
  read_json(file.read_text(file.size(), 0), file.path(), [&](const Json& index) {
    const auto listed = index.find("weight_map");
    if (listed == index.end() || !listed->is_object())
      fail<IoError>("{} is not an index of safetensors shards, as it has no \"weight_map\"", path);
    for (const auto& [name, shard] : listed->items()) shards[name] = file.path().parent_path() / path_in(shard, name);
  });
  return shards;
}

}  // namespace featcache
