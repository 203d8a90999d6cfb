#include "cli/import_types.h"

#include "base/fail.h"
#include "cli/table_arguments.h"
#include "dataset/import/published.h"
#include "dataset/manifest.h"

namespace featcache::tools {
namespace {

enum class Types : uint8_t { kOfNodes, kOfEdges, kEither };

/// What is before the first such sign, and what is after it. Neither may be empty.
std::pair<std::string, std::string> parts_around(const std::string& text, char sign, std::string_view form) {
  const size_t at = text.find(sign);
  if (at == 0 || at >= text.size() - 1) fail<ValueError>("{:?} is not {}", text, form);
  return {text.substr(0, at), text.substr(at + 1)};
}

TypeOptions& type_named(ImportOptions& options, const std::string& name, Types allowed) {
  const std::optional<std::vector<std::string>> relation = relation_in(name, ":");
  if (relation && allowed != Types::kOfNodes) return options.of_type(*relation);
  if (name.find(':') == std::string::npos && allowed != Types::kOfEdges) return options.of_type({name});
  fail<ValueError>("{:?} is not {}", name,
                   allowed == Types::kOfNodes ? "a type of node" : "a type of edge, SOURCE:RELATION:DESTINATION");
}

Source attribute_source(const std::string& text) {
  return text.starts_with(':') ? Source("", text.substr(1)) : Source(std::filesystem::path(text));
}

void set_attribute(Source& source, const std::string& text) {
  if (source.is_given()) fail<ValueError>("that type has one already");
  source = attribute_source(text);
  if (!source.is_given()) fail<ValueError>("it names no columns");
}

void add_typed_features(ImportOptions& options, const std::string& text) {
  const auto [target, input] = parts_around(text, '=', "TYPE[.NAME]=INPUT");
  const size_t dot = target.rfind('.');
  const std::string name = dot == std::string::npos ? "x" : target.substr(dot + 1);
  if (name.empty()) fail<ValueError>("the feature's name is empty");
  TypeOptions::Features& features = type_named(options, target.substr(0, dot), Types::kEither).features[name];
  if (!features.first || input.starts_with(':')) return set_attribute(features.first, input);
  features.more.key = features.first.key;
  add_file(features.more, input);
  features.first.key = features.more.key;
}

void describe_structure(Command& command, ImportOptions& options) {
  command.repeated("--nodes-of", "TYPE[=FILE[:ID]]",
                   "A table with a row for each node of a type. Repeat it, or give a folder, for several files",
                   [&](const std::string& text) {
                     type_named(options, text.substr(0, text.find('=')), Types::kOfNodes).is_declared = true;
                     if (text.find('=') == std::string::npos) return;
                     const auto [type, file] = parts_around(text, '=', "TYPE=FILE");
                     options.of_type({type}).tables.emplace_back(std::filesystem::path(file));
                   });
  command.repeated("--num-nodes-of", "TYPE=N", "The nodes of a type that has no table are numbered below N",
                   [&](const std::string& text) {
                     const auto [type, number] = parts_around(text, '=', "TYPE=N");
                     std::optional<int64_t>& count = type_named(options, type, Types::kOfNodes).count;
                     if (std::exchange(count, Command::parse_number(number, 0)))
                       fail<ValueError>("that type has one already");
                   });
  command.repeated("--edges-of", "SRC:REL:DST=FILE[:FROM,TO]",
                   "The edges of a relation, as for --edges. Repeat it, or give a folder, for several files",
                   [&](const std::string& text) {
                     const auto [type, file] = parts_around(text, '=', "SOURCE:RELATION:DESTINATION=FILE");
                     type_named(options, type, Types::kOfEdges).tables.emplace_back(std::filesystem::path(file));
                   });
  command.repeated("--foreign-key", "TYPE:COLUMN=TARGET",
                   "An edge from each row of a table of nodes to the node that it names", [&](const std::string& text) {
                     const auto [key, target] = parts_around(text, '=', "TYPE:COLUMN=TARGET");
                     const auto [type, column] = parts_around(key, ':', "TYPE:COLUMN");
                     options.of_type({type}).foreign_keys.push_back({column, target});
                   });
  command.repeated("--triples", "FILE[:HEAD,REL,TAIL]",
                   "A knowledge graph: edges entity:to:entity, whose labels are their relations",
                   [&](const std::string& text) {
                     if (text.empty()) fail<ValueError>("the path is empty");
                     TypeOptions& type = options.of_type({"entity", "to", "entity"});
                     type.has_triples = true;
                     type.tables.emplace_back(std::filesystem::path(text));
                   });
  command.flag("--reverse", options.reverse, "Give each relation one in the other direction, with the same attributes");
}

void describe_attributes(Command& command, ImportOptions& options) {
  command.repeated(
      "--features-of", "TYPE[.NAME]=INPUT",
      "A feature of nodes or edges, by default called x. INPUT is FILE[:KEY], or :COLUMNS of the type's own tables",
      [&](const std::string& text) { add_typed_features(options, text); });
  const auto describe = [&](const std::string& role, const std::string& help) {
    command.repeated("--" + role + "-of", "TYPE=INPUT", help, [&options, role](const std::string& text) {
      const auto [name, input] = parts_around(text, '=', "TYPE=INPUT");
      TypeOptions& type = type_named(options, name, Types::kEither);
      set_attribute(role == "times" ? type.times : role == "labels" ? type.labels : type.splits[role], input);
    });
  };
  describe("labels", "As --labels, for a type");
  for (const std::string split : kSplitNames) describe(split, fmt::format("As --{}, for a type", split));
  describe("times", "A whole number or a date for each node or edge of a type");
}

void describe_times(Command& command, ImportOptions& options) {
  command.repeated("--times-by", "TYPE:COLUMN", "Each node has the time of the one that this foreign key names",
                   [&](const std::string& text) {
                     const auto [type, column] = parts_around(text, ':', "TYPE:COLUMN");
                     if (!std::exchange(options.of_type({type}).time_key, column).empty())
                       fail<ValueError>("that type has one already");
                   });
  command.option("--time-format", "FORMAT", "How dates are written, as for strptime. Default: ISO 8601",
                 [&](const std::string& text) { options.time_format = text; });
  command.option(
      "--time-unit", "UNIT", "Dates become s, ms, us or ns since 1970. Default: s", [&](const std::string& text) {
        const std::map<std::string, int64_t> ticks{{"s", 1}, {"ms", 1000}, {"us", 1'000'000}, {"ns", 1'000'000'000}};
        if (!ticks.contains(text)) fail<ValueError>("{:?} is not s, ms, us or ns", text);
        options.ticks_per_second = ticks.at(text);
      });
}

}  // namespace

void describe_types(Command& command, ImportOptions& options) {
  describe_structure(command, options);
  describe_attributes(command, options);
  describe_times(command, options);
}

std::vector<Source*> typed_sources_named(ImportOptions& options, std::string_view name) {
  std::vector<Source*> sources;
  for (TypeOptions& type : options.types) {
    const std::string own = type_name(type.type);
    const auto take_if_named = [&](const std::string& attribute, Source& source) {
      if (source && name == fmt::format("{}.{}", own, attribute)) sources.push_back(&source);
    };
    for (Source& table : type.tables) {
      if (name == own) sources.push_back(&table);
    }
    take_if_named("times", type.times);
    take_if_named("labels", type.labels);
    for (auto& [role, split] : type.splits) take_if_named(role, split);
    for (auto& [feature, files] : type.features) take_if_named(feature, files.first);
  }
  return sources;
}

}  // namespace featcache::tools
