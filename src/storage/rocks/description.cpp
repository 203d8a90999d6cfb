#include "storage/rocks/description.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "formats/json_file.h"
#include "runtime/arrays.h"

namespace featcache::rocks {
namespace {

constexpr const char* kUpdatesFormat = "featcache-updates";
constexpr const char* kKvFormat = "featcache-kv";
constexpr int64_t kVersion = 1;

using KindName = std::pair<DType::Kind, std::string_view>;
constexpr KindName kKindNames[] = {{DType::Kind::kBool, "bool"},     {DType::Kind::kInt, "int"},
                                   {DType::Kind::kUInt, "uint"},     {DType::Kind::kFloat, "float"},
                                   {DType::Kind::kBFloat, "bfloat"}, {DType::Kind::kComplex, "complex"},
                                   {DType::Kind::kOpaque, "opaque"}};

DType parse_dtype(const Json& json) {
  const auto name = json.at("kind").get<std::string>();
  const KindName* known = std::ranges::find(kKindNames, name, &KindName::second);
  if (known == std::end(kKindNames)) fail<ValueError>("{:?} is not a kind of element", name);
  return {known->first, count_in(json, "bytes")};
}

FileIdentity parse_file(const Json& json) {
  FileIdentity file{count_in(json, "rows"), count_in(json, "bytes")};
  const auto text = json.at("checksum").get<std::string>();
  const char* end = text.data() + text.size();
  if (text.size() != 16 || std::from_chars(text.data(), end, file.checksum, 16).ptr != end)
    fail<ValueError>("\"checksum\" must be 16 hexadecimal digits");
  return file;
}

}  // namespace

Description Description::read(const std::filesystem::path& path) {
  Description description;
  read_json_file(File::open(path), [&](const Json& json) {
    const Json& format = json.at("format");
    if (format != kUpdatesFormat && format != kKvFormat)
      fail<ValueError>(R"("format" must be "{}" or "{}")", kUpdatesFormat, kKvFormat);
    require_version(json, kVersion, path);
    description = {counts_in(json, "row_shape"), parse_dtype(json.at("element"))};
    static_cast<void>(byte_size(description.row_shape, description.dtype));
    if (format == kUpdatesFormat) description.file = parse_file(json.at("file"));
  });
  return description;
}

std::string Description::text() const {
  const std::string_view kind = std::ranges::find(kKindNames, dtype.kind, &KindName::first)->second;
  Json json{{"format", file ? kUpdatesFormat : kKvFormat},
            {"version", kVersion},
            {"row_shape", row_shape},
            {"element", {{"kind", kind}, {"bytes", dtype.bytes}}}};
  if (file)
    json["file"] = {
        {"rows", file->num_rows}, {"bytes", file->bytes}, {"checksum", fmt::format("{:016x}", file->checksum)}};
  return json.dump(2) + "\n";
}

}  // namespace featcache::rocks
