#include "support/table_kinds.h"

#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "runtime/arrays.h"
#include "runtime/codes.h"

namespace featcache::test {
namespace {

const std::map<std::string, std::string>& tensor_types() {
  static const std::map<std::string, std::string> types{
      {"uint8", "U8"}, {"int64", "I64"}, {"float16", "F16"}, {"float32", "F32"}};
  return types;
}

std::string bottom_of(const std::string& layers) { return layers.substr(layers.rfind('/') + 1); }

SavedTable save_tensors(const Array& first, const Array& second, TempFolder& folder) {
  std::string header = R"({"other": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]})";
  std::string data = "abc";
  for (const auto& [name, rows] : {std::pair{"rows.1", &second}, {"rows.0", &first}}) {
    const std::string bytes = bytes_of(*rows);
    header += fmt::format(R"(, "{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})", name,
                          tensor_types().at(rows->dtype().name()), fmt::join(rows->shape(), ", "), data.size(),
                          data.size() + bytes.size());
    data += bytes;
  }
  const std::filesystem::path path = folder.new_path(".safetensors");
  write_file(path, safetensors_bytes(header + "}", data));
  return {{path}, {.key = "rows.*"}};
}

}  // namespace

Codec codec_of(const std::string& layers) {
  const std::string kind = bottom_of(layers);
  return kind == "int8"     ? Codec::kInt8
         : kind == "int4"   ? Codec::kInt4
         : kind == "float8" ? Codec::kFloat8
                            : Codec::kNone;
}

Array table_for(const std::string& layers, const Shape& shape, DType dtype, uint64_t seed) {
  const Codec codec = codec_of(layers);
  if (codec == Codec::kNone) return make_table(shape, dtype, seed);
  const int64_t width = byte_size(row_shape_of(shape), kUInt8);
  const int top = (1 << code_bits(codec)) - 1;
  Array table = Array::empty(shape, kFloat32);
  for (int64_t i = 0; i < table.size(); ++i) {
    const uint64_t of_row = random_word(~seed, i / width);
    const auto code = static_cast<int>(random_word(seed, i) & top);
    // Each row has both ends of its range, so its scale is the power of two that is chosen here.
    const auto place = static_cast<int64_t>((i + of_row % width) % width);
    const int step = place == 0 ? 0 : place == 1 ? top : code;
    elements<float>(table)[i] = codec == Codec::kFloat8
                                    ? from_float8((code & 0x7f) == 0x7f ? 0 : code)
                                    : std::ldexp(static_cast<float>(step - static_cast<int>(of_row >> 8 & 1023)),
                                                 static_cast<int>(of_row >> 20 & 7) - 8);
  }
  return table;
}

bool can_hold(const std::string& layers, const ArrayView& table) {
  if (bottom_of(layers) == "raw" || bottom_of(layers) == "float8")
    return byte_size(row_shape_of(table.shape()), table.dtype()) > 0;
  return bottom_of(layers) != "safetensors" || tensor_types().contains(table.dtype().name());
}

SavedTable save_as(const std::string& kind, const Array& table, TempFolder& folder) {
  const int64_t rows = table.shape()[0];
  const Array first = slice(table, 0, rows / 3);
  const Array second = slice(table, rows / 3, rows);
  if (kind == "files") return {{folder.save(first), folder.save(slice(table, 0, 0)), folder.save(second)}, {}};
  if (kind == "safetensors") return save_tensors(first, second, folder);
  if (kind == "raw") {
    SavedTable saved{{}, {.dtype = table.dtype(), .row_shape = row_shape_of(table.shape()), .offset = 5}};
    for (const Array& part : {first, second})
      write_file(saved.files.emplace_back(folder.new_path(".bin")), "12345" + bytes_of(part));
    return saved;
  }
  const std::filesystem::path path = folder.new_path(".npy");
  quantize(MemoryFeature::create(table), path, codec_of(kind));
  return {{path}, {}};
}

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

}  // namespace featcache::test
