#include "dataset/manifest.h"

#include "base/fail.h"
#include "formats/json_file.h"

namespace featcache {
namespace {

constexpr const char* kFormat = "featcache-dataset";
constexpr int64_t kNewestVersion = 2;

TableLocation parse_location(const Json& json) {
  TableLocation location;
  const Json& files = json.at("files");
  if (!files.is_array() || files.empty()) fail<ValueError>("the features' \"files\" must be a list of paths");
  for (const Json& file : files) location.files.push_back(path_in(file, "features"));
  location.key = json.value("key", "");
  if (!json.contains("dtype")) return location;
  const auto dtype = json.at("dtype").get<std::string>();
  location.dtype = find_dtype(dtype);
  if (!location.dtype) fail<ValueError>("{:?} is not a dtype", dtype.substr(0, 40));
  location.row_shape = counts_in(json, "row_shape");
  location.offset = count_in(json, "offset");
  return location;
}

Json text_json(const std::string& text) {
  Json json = text;
  try {
    static_cast<void>(json.dump());
  } catch (const Json::type_error&) {
    fail<ValueError>("the path {:?} is not UTF-8, so a dataset cannot refer to it; rename it", text);
  }
  return json;
}

Json location_json(const TableLocation& location) {
  Json json;
  for (const std::filesystem::path& file : location.files) json["files"].push_back(text_json(file.string()));
  if (!location.key.empty()) json["key"] = location.key;
  if (location.dtype && location.row_shape)
    json.update({{"dtype", location.dtype->name()}, {"row_shape", *location.row_shape}, {"offset", location.offset}});
  return json;
}

Manifest parse(const Json& json) {
  Manifest manifest{count_in(json, "num_nodes"), count_in(json, "num_edges"), {}};
  const auto files = json.find("files");
  if (files == json.end() || !files->is_object()) fail<ValueError>("\"files\" must be an object");
  for (const auto& [role, path] : files->items()) manifest.files[role] = path_in(path, role);
  for (const char* role : {"indptr", "indices"}) {
    if (!manifest.files.contains(role)) fail<ValueError>("\"files\" has no \"{}\"", role);
  }
  if (count_in(json, "version") >= 2 && json.contains("features")) {
    if (manifest.files.contains("features")) fail<ValueError>("it has \"features\" twice");
    manifest.features = parse_location(json.at("features"));
  }
  return manifest;
}

}  // namespace

Manifest Manifest::read(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestName;
  std::error_code code;
  if (!std::filesystem::is_directory(folder, code)) {
    fail<IoError>("cannot open the dataset {}: {}", folder.string(),
                  code ? code.message() : "it is not a folder; make one with `featcache import`");
  }
  if (!std::filesystem::exists(path, code) && !code) {
    fail<IoError>("{} is not a dataset, as it has no {}; make one with `featcache import`", folder.string(),
                  kManifestName);
  }
  return read_file(File::open(path));
}

Manifest Manifest::read_file(const File& file) {
  Manifest manifest;
  read_json_file(file, [&](const Json& json) {
    const auto format = json.find("format");
    if (format == json.end() || *format != kFormat) fail<ValueError>("\"format\" must be \"{}\"", kFormat);
    require_version(json, kNewestVersion, file.path());
    manifest = parse(json);
  });
  return manifest;
}

std::string Manifest::text() const {
  Json json{{"format", kFormat}, {"version", features ? 2 : 1}, {"num_nodes", num_nodes}, {"num_edges", num_edges}};
  for (const auto& [role, path] : files) json["files"][role] = text_json(path.string());
  if (features) json["features"] = location_json(*features);
  return json.dump(2) + "\n";
}

std::optional<TableLocation> Manifest::features_in(const std::filesystem::path& folder) const {
  std::optional<TableLocation> location = files.contains("features") ? TableLocation(files.at("features")) : features;
  if (!location) return std::nullopt;
  for (std::filesystem::path& file : location->files) file = folder / file;
  return location;
}

TableLocation features_of(const TableLocation& source) {
  if (std::error_code ignored; !source.is_one_path() || !std::filesystem::is_directory(source.files[0], ignored))
    return source;
  const std::filesystem::path& folder = source.files[0];
  const std::optional<TableLocation> features = Manifest::read(folder).features_in(folder);
  if (!features) fail<ValueError>("the dataset {} has no features", folder.string());
  return *features;
}

}  // namespace featcache
