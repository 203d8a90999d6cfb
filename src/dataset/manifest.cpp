#include "dataset/manifest.h"

#include <fmt/ranges.h>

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
    fail<ValueError>("{:?} is not UTF-8, so a dataset cannot refer to it; rename it", text);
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

std::map<std::string, std::filesystem::path> parse_files(const Json& json, bool has_graph) {
  const auto files = json.find("files");
  if (files == json.end() || !files->is_object()) fail<ValueError>("\"files\" must be an object");
  std::map<std::string, std::filesystem::path> paths;
  for (const auto& [role, path] : files->items()) paths[role] = path_in(path, role);
  for (const char* role : {"indptr", "indices"}) {
    if (has_graph && !paths.contains(role)) fail<ValueError>("\"files\" has no \"{}\"", role);
  }
  return paths;
}

TypeManifest parse_type(const Json& json) {
  TypeManifest part{json.at("type").get<std::vector<std::string>>(), count_in(json, "count")};
  if (part.type.size() != 1 && !part.is_of_edges()) fail<ValueError>("a \"type\" must have one name, or three");
  part.files = parse_files(json, part.is_of_edges());
  if (!json.at("features").is_object()) fail<ValueError>("a type's \"features\" must be an object");
  for (const auto& [name, location] : json.at("features").items()) part.features[name] = parse_location(location);
  return part;
}

Json files_json(const std::map<std::string, std::filesystem::path>& files) {
  Json json = Json::object();
  for (const auto& [role, path] : files) json[role] = text_json(path.string());
  return json;
}

Json type_json(const TypeManifest& part) {
  Json json{{"count", part.count}, {"files", files_json(part.files)}, {"features", Json::object()}};
  for (const std::string& name : part.type) json["type"].push_back(text_json(name));
  for (const auto& [name, location] : part.features)
    json["features"][text_json(name).get<std::string>()] = location_json(location);
  return json;
}

Manifest parse(const Json& json) {
  if (count_in(json, "version") >= 2 && json.contains("types")) {
    Manifest typed;
    if (!json.at("types").is_array() || json.at("types").empty()) fail<ValueError>("\"types\" must be a list of types");
    for (const Json& part : json.at("types")) typed.types.push_back(parse_type(part));
    return typed;
  }
  Manifest manifest{count_in(json, "num_nodes"), count_in(json, "num_edges"), parse_files(json, /*has_graph=*/true)};
  if (count_in(json, "version") >= 2 && json.contains("features")) {
    if (manifest.files.contains("features")) fail<ValueError>("it has \"features\" twice");
    manifest.features = parse_location(json.at("features"));
  }
  return manifest;
}

}  // namespace

std::string type_name(const std::vector<std::string>& type) { return fmt::format("{}", fmt::join(type, ":")); }

TableLocation located_in(const std::filesystem::path& folder, TableLocation location) {
  for (std::filesystem::path& file : location.files) file = folder / file;
  return location;
}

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

Manifest Manifest::read_untyped(const std::filesystem::path& folder) {
  Manifest manifest = read(folder);
  if (!manifest.types.empty()) {
    fail<ValueError>(
        "the dataset {} has types; open it as a HeteroDataset, or take a feature's file from `featcache info`",
        folder.string());
  }
  return manifest;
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
  if (!types.empty()) {
    Json typed{{"format", kFormat}, {"version", 2}};
    for (const TypeManifest& part : types) typed["types"].push_back(type_json(part));
    return typed.dump(2) + "\n";
  }
  Json json{{"format", kFormat}, {"version", features ? 2 : 1}, {"num_nodes", num_nodes}, {"num_edges", num_edges}};
  json["files"] = files_json(files);
  if (features) json["features"] = location_json(*features);
  return json.dump(2) + "\n";
}

std::optional<TableLocation> Manifest::features_in(const std::filesystem::path& folder) const {
  if (files.contains("features")) return located_in(folder, files.at("features"));
  return features ? std::optional(located_in(folder, *features)) : std::nullopt;
}

TableLocation features_of(const TableLocation& source) {
  if (std::error_code ignored; !source.is_one_path() || !std::filesystem::is_directory(source.files[0], ignored))
    return source;
  const std::filesystem::path& folder = source.files[0];
  const std::optional<TableLocation> features = Manifest::read_untyped(folder).features_in(folder);
  if (!features) fail<ValueError>("the dataset {} has no features", folder.string());
  return *features;
}

}  // namespace featcache
