// What all steps of an import share, and how they open their inputs.
#pragma once

#include <algorithm>
#include <variant>

#include "dataset/dataset_writer.h"
#include "dataset/import/import.h"
#include "formats/stored_array.h"
#include "formats/text/text_table.h"

namespace featcache {

/// An open source.
struct Input {
  [[nodiscard]] const StoredArray* array() const { return std::get_if<StoredArray>(&contents); }
  [[nodiscard]] const TextTable* table() const { return std::get_if<TextTable>(&contents); }
  [[nodiscard]] std::string name() const { return array() != nullptr ? array()->name() : table()->name(); }

  std::variant<StoredArray, TextTable> contents;
  /// A table's columns, if the user chose them.
  std::vector<size_t> chosen = {};
  /// And not a part of an archive.
  bool is_npy_file = false;
  /// Set for the edges of a sparse matrix: its rows and its columns, which are the sources and the destinations.
  std::optional<Shape> matrix_shape = std::nullopt;
};

class Workspace {
 public:
  /// What the program and its fixed buffers take of the memory.
  static constexpr int64_t kFixedBytes = int64_t{56} << 20;
  static constexpr int64_t kLeastMemoryBytes = kFixedBytes + (int64_t{8} << 20);

  Workspace(const ImportOptions& import_options, DatasetWriter& dataset) : options(import_options), writer(dataset) {}
  /// For one input of a typed import, which has options of its own. Flags such as --header call it `name`.
  Workspace(const ImportOptions& own_options, const Workspace& whole, std::string name)
      : options(own_options),
        writer(whole.writer),
        notes(whole.notes),
        room_for_names(whole.room_for_names),
        input_name_(std::move(name)) {}

  /// `role` is its flag without the dashes, for messages.
  [[nodiscard]] Input open(const Source& source, std::string_view role);
  /// A table with a row for each of the array's along `axis`. It holds text or integers.
  [[nodiscard]] Input as_table(const StoredArray& array, size_t axis = 0) const;

  /// For the names of nodes, and after them for sorting edges.
  [[nodiscard]] int64_t spare_bytes() const { return options.memory_bytes - kFixedBytes; }
  [[nodiscard]] File scratch_file() const;
  [[nodiscard]] ByteProgress step(std::string title) const;
  /// Calls `visit` with each piece of the array along `axis`, and where that starts.
  void for_each_piece(const StoredArray& array, std::string title,
                      const std::function<void(const Array&, int64_t)>& visit, size_t axis = 0) const;

  template <class... Args>
  void note(fmt::format_string<Args...> text, Args&&... args) {
    std::string line = fmt::format(text, std::forward<Args>(args)...);
    if (std::ranges::find(*notes, line) == notes->end()) notes->push_back(std::move(line));
  }

  const ImportOptions& options;
  DatasetWriter& writer;
  std::shared_ptr<std::vector<std::string>> notes = std::make_shared<std::vector<std::string>>();
  /// The bytes that the names of all types may still take.
  std::shared_ptr<int64_t> room_for_names = std::make_shared<int64_t>(spare_bytes());

 private:
  [[nodiscard]] Input open_text(File file, const Source& source, std::string_view role, bool is_converted);

  std::string input_name_;
};

}  // namespace featcache
