#pragma once

#include "dataset/import/name_table.h"
#include "dataset/import/workspace.h"

namespace featcache {

/// The text of a cell as a name. "12.0" is "12", as spreadsheets and pandas write either.
std::string name_in(const TextTable::Rows& row, size_t column);

/// Which node an id in an input stands for. Until their count is fixed, any id or name makes a node.
class Nodes {
 public:
  /// `plural` is what messages call them, as the edges of a type are counted by this class too.
  explicit Nodes(const Workspace& work, std::string plural = "nodes");

  [[nodiscard]] bool have_names() const { return names_.has_value(); }
  [[nodiscard]] bool is_fixed() const { return !origin_.empty(); }
  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] const std::string& plural() const { return plural_; }
  /// `origin` is what says so. Throws if the count is fixed at another.
  void fix(int64_t count, const std::string& origin);
  /// At the names that were declared.
  void fix_names(const std::string& origin) {
    fix(names_ ? names_->size() : 0, origin);
    declared_ = true;
  }
  /// Whether the user can know the nodes' order, and so give rows by position.
  [[nodiscard]] bool have_known_order() const { return !names_ || declared_; }
  void note_input_by_position(const std::string& name) { by_position_ = name; }
  /// For features whose ids are out of order. Throws if another input, which has no ids, may be in theirs.
  void allow_any_order(const std::string& features) const;
  /// Makes the next node, for a row of a list of all. Throws if the name is not new.
  void declare(const TextTable::Rows& row, size_t column);

  /// Whether several threads may call `of_cell` at once.
  [[nodiscard]] bool is_shareable() const { return !names_ || is_fixed(); }
  int64_t of_cell(const TextTable::Rows& row, size_t column);
  [[nodiscard]] bool has_name(std::string_view name) const {
    return names_ && names_->find(name) != NameTable::kAbsent;
  }
  /// For nodes without names. `place` gives the text that says where the id stands.
  template <class Place>
  [[nodiscard]] int64_t of_id(int64_t id, const Place& place) const {
    if (!has_id(id)) reject(id, place());
    return id - first_id_;
  }
  [[nodiscard]] bool has_id(int64_t id) const { return id >= first_id_ && id - first_id_ < count_; }
  /// As the inputs call it, for messages.
  [[nodiscard]] std::string text_of(int64_t node) const;

  /// Writes the names, if there are any, and frees their memory.
  void save_names(DatasetWriter& writer);

 private:
  [[noreturn]] void reject(int64_t id, const std::string& place) const;

  std::string plural_;
  int64_t first_id_;
  int64_t count_ = INT64_MAX;
  std::string origin_;
  std::optional<NameTable> names_;
  bool declared_ = false;
  bool order_is_stated_;
  std::string by_position_;
};

}  // namespace featcache
