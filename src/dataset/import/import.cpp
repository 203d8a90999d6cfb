#include "dataset/import/import.h"

#include "dataset/import/edge_reader.h"
#include "dataset/import/edge_sort.h"
#include "dataset/import/node_import.h"
#include "dataset/import/typed/typed_import.h"
#include "runtime/arrays.h"
#include "runtime/float_arrays.h"

namespace featcache {
namespace {

void check_options(const ImportOptions& options) {
  const auto refuse_if = [](bool conflict, const char* message) {
    if (conflict) fail<ValueError>("{}", message);
  };
  const bool published = !options.from.empty();
  refuse_if(options.types.empty() && published == static_cast<bool>(options.edges), "give either --edges or --from");
  refuse_if(published && (options.relabel || options.one_based || options.num_nodes),
            "the folder of --from numbers its own nodes; leave out --relabel, --one-based and --num-nodes");
  refuse_if(options.relabel && (options.one_based || options.num_nodes),
            "with --relabel, leave out --one-based and --num-nodes");
  refuse_if(options.node_names && !options.relabel, "--nodes needs --relabel");
  refuse_if(options.features && options.random_features, "give either --features or --random-features");
  refuse_if(options.dtype && options.quantize != Codec::kNone, "give either --dtype or --quantize");
  refuse_if(options.more_features.is_raw() && !options.features && options.types.empty(),
            "--raw-dtype, --row-shape and --offset describe the files of --features");
  if (options.dtype) float_type(*options.dtype, "the features");
  if (options.memory_bytes < Workspace::kLeastMemoryBytes)
    fail<ValueError>("--memory is {} bytes, but must be at least {} MiB", options.memory_bytes,
                     Workspace::kLeastMemoryBytes >> 20);
}

std::vector<std::filesystem::path> files_of(const ImportOptions& options) {
  std::vector<const Source*> sources{&options.edges, &options.features, &options.labels, &options.node_names};
  for (const auto& [role, source] : options.splits) sources.push_back(&source);
  for (const Source& source : options.more_edges) sources.push_back(&source);
  std::vector<std::filesystem::path> files = options.more_features.files;
  for (const TypeOptions& type : options.types) {
    sources.insert(sources.end(), {&type.times, &type.labels});
    for (const Source& source : type.tables) sources.push_back(&source);
    for (const auto& [role, source] : type.splits) sources.push_back(&source);
    for (const auto& [name, features] : type.features) {
      sources.push_back(&features.first);
      files.insert(files.end(), features.more.files.begin(), features.more.files.end());
    }
  }
  for (const Source* source : sources) {
    if (*source && !source->elements) files.push_back(source->path);
  }
  return files;
}

/// The nodes and edges that the user has `given` take the place of a published dataset's.
void restore_structure(const std::deque<TypeOptions>& given, ImportOptions& options) {
  for (const TypeOptions& own : given) {
    TypeOptions& type = options.of_type(own.type);
    if (!own.tables.empty()) type.tables = own.tables;
    if (own.count || !own.tables.empty()) type.count = own.count;
  }
}

Published find_published(Workspace& work, ImportOptions& options) try {
  if (options.from.empty()) return {};
  if (!std::filesystem::is_directory(options.from)) fail<IoError>("{} is not a folder", options.from.string());
  if (options.id_column.empty()) options.id_column = "none";
  const std::deque<TypeOptions> given = options.types;
  for (const auto find : {find_graphbolt, find_typed_ogb, find_ogb, find_processed, find_tu}) {
    const std::optional<Published> found = find(work, options);
    if (!found) continue;
    if (options.edges && (!given.empty() || options.reverse))
      fail<ValueError>("{} has no types; leave out the flags for those, or give each of its files by one",
                       options.from.string());
    restore_structure(given, options);
    return *found;
  }
  fail<IoError>(
      "{} has neither OGB's raw/edge.csv.gz or raw/data.npz, nor a TU dataset's NAME_A.txt, nor GraphBolt's "
      "metadata.yaml, nor the processed folder of MAG240M or IGB",
      options.from.string());
} catch (const std::filesystem::filesystem_error& error) {
  fail<IoError>("cannot read {}: {}", error.path1().string(), error.code().message());
}

void import_untyped(Workspace& work, ImportOptions& options, const Published& published) {
  if (options.reverse) fail<ValueError>("--reverse is for a typed graph; give --undirected");
  if (options.ticks_per_second || !options.time_format.empty())
    fail<ValueError>(
        "--time-unit and --time-format are for the times of a typed graph; give --edges-of and --times-of");
  Input edges = work.open(options.edges, "edges");
  for (const Source& source : options.more_edges) File::open(source.path);  // A wrong name stops it at once.
  if (!konect_kind(edges).empty() && !options.relabel) {
    options.one_based = true;
    work.note("{} has KONECT's header, so its ids start at 1.", edges.name());
  }
  Nodes nodes(work);
  NodeImport rest(work, published, nodes);

  auto spool = std::make_shared<EdgeSpool>(work.scratch_file());
  EdgeEnd ends{nodes};
  const EdgeTarget target{ends, ends, *spool, published.both_ways};
  read_edges(work, edges, target);
  for (const Source& source : options.more_edges) {
    Input more = work.open(source, "edges");
    read_edges(work, more, target);
  }
  if (const int64_t rows = spool->count() / (published.both_ways ? 2 : 1); rows != published.num_edges.value_or(rows))
    fail<ValueError>("{} has {} edges, but its folder says {}", options.edges.path.string(), rows,
                     published.num_edges.value_or(0));
  rest.require_sure_count(ends.largest);
  if (!nodes.is_fixed()) {
    int64_t mentions = spool->count();
    rest.meet_labelled_nodes(ends.largest, mentions);
    require_plausible(ends.largest, mentions, "--num-nodes ");
    nodes.fix(ends.largest.node + 1, options.edges.path.string());
  }
  work.writer.require_space(byte_size({nodes.count()}, kInt64));

  rest.write();
  if (nodes.have_names()) work.note("The nodes are numbered as in node_names.txt.");
  nodes.save_names(work.writer);
  release_idle_memory(Placement::cpu());
  write_sorted_graph(work, std::move(spool), nodes.count(), {work.spare_bytes()});
}

}  // namespace

TypeOptions& ImportOptions::of_type(const std::vector<std::string>& type) {
  const auto found = std::ranges::find(types, type, &TypeOptions::type);
  return found != types.end() ? *found : types.emplace_back(TypeOptions{type});
}

std::vector<std::string> import_dataset(const std::filesystem::path& folder, ImportOptions options) {
  check_options(options);
  DatasetWriter writer(folder, options.replace, files_of(options));
  Workspace work(options, writer);
  const Published published = find_published(work, options);
  options.types.empty() ? import_untyped(work, options, published) : import_typed(work);
  work.step("finishing")(1, 1);
  writer.commit();
  return *work.notes;
}

}  // namespace featcache
