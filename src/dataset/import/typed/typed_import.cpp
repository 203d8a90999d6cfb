// The names of all nodes are read first, then the edges, and then the attributes. The names are then dropped, so that
// sorting the edges has all of the memory.
#include "dataset/import/typed/typed_import.h"

#include "dataset/import/edge_doubts.h"
#include "dataset/import/edge_sort.h"
#include "dataset/import/typed/attribute.h"
#include "dataset/import/typed/own_tables.h"
#include "dataset/import/typed/schema.h"
#include "dataset/import/typed/times.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

ImportOptions options_for_items(const ImportOptions& whole, bool have_names, bool are_edges) {
  ImportOptions options = shared_options(whole);
  options.relabel = have_names;
  options.one_based &= !have_names && !are_edges;
  return options;
}

/// A type of node or of edge, while it is imported.
struct TypeImport {
  TypeImport(const Workspace& whole, TypeOptions given_options, bool have_names)
      : given(std::move(given_options)),
        options(options_for_items(whole.options, have_names, given.is_of_edges())),
        work(options, whole, type_name(given.type)),
        items(work, given.is_of_edges() ? "edges" : "nodes"),
        written{given.type} {}

  Input& open_table(Source source) {
    if (!source.header &&
        (std::ranges::any_of(own_column_lists(given), has_column_name) || has_column_name(source.key)))
      source.header = true;
    return tables.emplace_back(work.open(source, given.is_of_edges() ? "edges" : "nodes"));
  }
  [[nodiscard]] std::optional<std::filesystem::path> times() const {
    if (!written.files.contains("times")) return std::nullopt;
    return work.writer.scratch_folder() / written.files.at("times");
  }

  TypeOptions given;
  ImportOptions options;
  Workspace work;
  /// Its nodes, or its edges.
  Nodes items;
  TypeManifest written;
  std::deque<Input> tables;
  std::deque<Attribute> attributes;
  /// For nodes: what the edges have said of them, and how many edges did.
  EdgeEnd end{items};
  int64_t mentions = 0;
  /// For edges.
  std::shared_ptr<EdgeSpool> spool;
};

class TypedImporter {
 public:
  explicit TypedImporter(Workspace& work) : work_(work) {
    const std::vector<TypeOptions> schema = checked_schema(work.options);
    for (const TypeOptions& given : schema) {
      if (given.is_of_edges()) {
        edges_.emplace_back(work, given, false).spool = std::make_shared<EdgeSpool>(work.scratch_file());
        continue;
      }
      const auto are_its_triples = [&](const TypeOptions& other) {
        return other.has_triples && other.type[0] == given.type[0];
      };
      const bool is_relabelled = work.options.relabel || std::ranges::any_of(schema, are_its_triples);
      nodes_.emplace_back(work, given, !given.tables.empty() || (is_relabelled && !given.count));
    }
  }

  void run() {
    for (TypeImport& type : nodes_) declare_nodes(type);
    for (TypeImport& type : nodes_) read_foreign_keys(type);
    for (TypeImport& type : edges_) read_relation(type);
    for (TypeImport& type : nodes_) count_nodes(type);
    for (std::deque<TypeImport>* types : {&nodes_, &edges_}) {
      for (TypeImport& type : *types) {
        for (Attribute& attribute : type.attributes) {
          attribute.write();
          if (const std::optional<TimeKind> kind = attribute.time_kind())
            timed_types_[*kind] = type_name(type.given.type);
        }
        type.attributes.clear();
        type.tables.clear();
        type.written.count = type.items.count();
      }
    }
    require_one_unit_of_time();
    for (TypeImport& type : nodes_) take_times_by_key(type, 0);
    for (TypeImport& type : nodes_) {
      add_files(type.written, [&] { type.items.save_names(work_.writer); });
      work_.writer.add_type(type.written);
    }
    release_idle_memory(Placement::cpu());
    for (TypeImport& type : edges_) {
      write_relation(type, /*reversed=*/false);
      if (work_.options.reverse) write_relation(type, /*reversed=*/true);
      type.spool.reset();
    }
  }

 private:
  static TypeImport& find(std::deque<TypeImport>& types, const std::vector<std::string>& type) {
    return *std::ranges::find_if(types, [&](const TypeImport& own) { return own.given.type == type; });
  }
  TypeImport& nodes_called(const std::string& name) { return find(nodes_, {name}); }

  void add_files(TypeManifest& type, const std::function<void()>& write) {
    type.files.merge(work_.writer.write_part(type_name(type.type), write).files);
  }

  void open_attributes(TypeImport& type) {
    type.attributes = Attribute::open_all({work_, type.given, type.tables, type.items, type.written});
  }

  void declare_nodes(TypeImport& type) {
    for (const Source& source : type.given.tables) {
      Input* input = &type.open_table(source);
      if (const StoredArray* array = input->array()) {
        Input names = type.work.as_table(*array);
        type.tables.pop_back();
        input = &type.tables.emplace_back(std::move(names));
      }
      const TextTable& table = *input->table();
      if (input->chosen.size() > 1)
        fail<ValueError>("the ids of nodes are one column of {}, but {} were chosen", table.name(),
                         input->chosen.size());
      const size_t column =
          !input->chosen.empty() ? input->chosen[0] : find_id_column(type.work, table, {}, true).value_or(0);
      allow_unused_columns_to_lack(*input, type.given, column);
      table.for_each_row([&](const TextTable::Rows& row) { type.items.declare(row, column); },
                         work_.step("reading names"));
    }
    if (!type.tables.empty())
      type.items.fix_names(type.given.tables[0].path.string() + (type.tables.size() > 1 ? " and the rest" : ""));
    if (type.given.count) type.items.fix(*type.given.count, fmt::format("the count of {:?}", type.given.type[0]));
    open_attributes(type);
  }

  void read_foreign_keys(TypeImport& type) {
    for (const TypeOptions::ForeignKey& key : type.given.foreign_keys) {
      TypeImport& target = nodes_called(key.target);
      EdgeSpool& spool = *find(edges_, relation_of(type.given, key)).spool;
      int64_t node = 0;
      for (const Input& input : type.tables) {
        const TextTable& table = *input.table();
        if (table.layout().width == 0) continue;
        const std::vector<size_t> columns = table.columns_of(key.column);
        if (columns.size() != 1)
          fail<ValueError>("a foreign key is one column of {}, but {:?} is several", table.name(), key.column);
        read_foreign_key(work_, table, columns[0], key.column == type.given.time_key, target.end, spool, node);
      }
      if (const int64_t missing = node - spool.count(); missing > 0)
        work_.note("{} rows of {} have no {}, and so no such edge.", missing, type.given.type[0], key.column);
    }
  }

  /// Triples have no header unless it has usual names, as nothing else tells it from a row.
  void open_triples(TypeImport& type, Source source) {
    if (!source.key.empty()) source.header = source.header.value_or(has_column_name(source.key));
    Source peeked = source;
    peeked.header = false;
    const Input first_look = type.work.open(peeked, "edges");
    if (first_look.table() == nullptr)
      fail<ValueError>("triples must be a table, but {} is an array", first_look.name());
    const std::optional<std::array<size_t, 3>> named = named_triple_columns(*first_look.table());
    if (!source.header && !named)
      work_.note("{}: its first row was taken as a triple; if it is a header, give --header {}.", first_look.name(),
                 type_name(type.given.type));
    source.header = source.header.value_or(named.has_value());
    Input& input = type.open_table(source);
    const std::array<size_t, 3> usual = named.value_or(std::array<size_t, 3>{0, 1, 2});
    const std::vector<size_t> columns = input.chosen.empty() ? std::vector(usual.begin(), usual.end()) : input.chosen;
    if (columns.size() != 3 || (input.chosen.empty() && !named && input.table()->layout().width != 3))
      fail<ValueError>("{} needs three columns; choose them as FILE:HEAD,RELATION,TAIL", input.name());
    input.chosen = {columns[0], columns[2]};
    const std::string relations = std::to_string(columns[1] + 1);
    if (type.tables.size() > 1 && type.given.labels.key != relations)
      fail<ValueError>("{} has its relations in another column than {}", input.name(), type.tables[0].name());
    type.given.labels = {"", relations};
  }

  void read_relation(TypeImport& type) {
    TypeImport& sources = nodes_called(type.given.type[0]);
    TypeImport& destinations = nodes_called(type.given.type[2]);
    type.options.relabel = sources.items.have_names() || destinations.items.have_names();
    for (const Source& source : type.given.tables) {
      type.given.has_triples ? open_triples(type, source) : static_cast<void>(type.open_table(source));
      Input& input = type.tables.back();
      refuse_doubtful_ends(input, type.tables[0], type.given, work_.options, type.options.relabel);
      if (!input.chosen.empty()) allow_unused_columns_to_lack(input, type.given, std::ranges::max(input.chosen));
      read_edges(type.work, input, {sources.end, destinations.end, *type.spool, false, /*is_typed=*/true});
    }
    sources.mentions += type.spool->count();
    destinations.mentions += type.spool->count();
    const std::string origin = "the edges " + type_name(type.given.type);
    if (const int64_t stated = type.given.count.value_or(type.spool->count()); stated != type.spool->count())
      fail<ValueError>("{} are {}, but their folder says {}", origin, type.spool->count(), stated);
    type.items.fix(type.spool->count(), origin);
    open_attributes(type);
  }

  void count_nodes(TypeImport& type) {
    const std::string& name = type.given.type[0];
    for (const Attribute& attribute : type.attributes) attribute.require_sure_count(type.end.largest);
    if (!type.items.is_fixed()) {
      for (Attribute& attribute : type.attributes) attribute.meet_labelled_nodes(type.end.largest, type.mentions);
      require_plausible(type.end.largest, type.mentions, fmt::format("--num-nodes-of {}=", name));
      type.items.fix(type.end.largest.node + 1, fmt::format("the edges at {:?}", name));
    }
    if (type.items.count() > INT32_MAX) node_type_ = kInt64;
  }

  /// Years beside dates would put all of one type before all of the other.
  void require_one_unit_of_time() {
    const bool states_unit = work_.options.ticks_per_second.has_value();
    if (timed_types_.size() > 1 && !states_unit) {
      fail<ValueError>(
          "the times of {} are numbers, and those of {} dates. If the numbers count from 1970, give their --time-unit; "
          "if not, write all times in one way",
          timed_types_[TimeKind::kNumbers], timed_types_[TimeKind::kDates]);
    }
    if (!timed_types_.contains(TimeKind::kDates) && (states_unit || !work_.options.time_format.empty()))
      work_.note("--time-unit and --time-format had no effect, as no times are dates.");
  }

  /// `depth` counts the types that wait for this one's.
  void take_times_by_key(TypeImport& type, size_t depth) {
    const TypeOptions& given = type.given;
    if (given.time_key.empty() || type.times()) return;
    if (depth > nodes_.size()) fail<ValueError>("the times of {:?} depend on themselves, by --times-by", given.type[0]);
    const auto& key = *std::ranges::find(given.foreign_keys, given.time_key, &TypeOptions::ForeignKey::column);
    TypeImport& target = nodes_called(key.target);
    take_times_by_key(target, depth + 1);
    const std::optional<std::filesystem::path> times = target.times();
    if (!times)
      fail<ValueError>("{:?} takes its times from {:?}, which has none; give --times-of", given.type[0], key.target);
    add_files(type.written, [&] { write_times_by_key(work_, *find(edges_, relation_of(given, key)).spool, *times); });
  }

  void write_relation(const TypeImport& type, bool reversed) {
    TypeManifest written = type.written;
    if (reversed) written.type = reverse_of(written.type);
    const int64_t destinations = nodes_called(written.type[2]).items.count();
    const RelationLayout layout{.node_type = node_type_,
                                .reversed = reversed,
                                .keeps_spool = work_.options.reverse && !reversed,
                                .edge_times = type.times(),
                                .source_times = nodes_called(written.type[0]).times()};
    work_.writer.require_space(byte_size({destinations}, kInt64));
    add_files(written, [&] { write_sorted_graph(work_, type.spool, destinations, {work_.spare_bytes()}, layout); });
    work_.writer.add_type(std::move(written));
  }

  Workspace& work_;
  std::deque<TypeImport> nodes_;
  std::deque<TypeImport> edges_;
  /// A type for each kind of times that any has.
  std::map<TimeKind, std::string> timed_types_;
  /// All relations have one type of ids, so that opening the dataset converts none.
  DType node_type_ = kInt32;
};

}  // namespace

void import_typed(Workspace& work) { TypedImporter(work).run(); }

}  // namespace featcache
