#pragma once

#include <memory>
#include <string_view>

#include "core/ids.h"
#include "core/lease_state.h"
#include "featcache/feature.h"

namespace featcache {

struct TableShape {
  int64_t num_rows = 0;
  Shape row_shape;
  DType dtype;

  /// Throws if there is no first dimension. `name` is for that message.
  static TableShape of(const Shape& shape, DType dtype, std::string_view name);
};

/// The base of every Feature.
///
/// Futures keep their tier alive, and background work never does. So a tier's destructor runs on a thread of the
/// user's, where it can cancel that work and wait for it.
class Tier : public Feature, public std::enable_shared_from_this<Tier> {
 public:
  using Feature::read;
  [[nodiscard]] Array read() final { return read(all_ids(num_rows(), kInt64)); }

  [[nodiscard]] int64_t num_rows() const final { return table_.num_rows; }
  [[nodiscard]] const Shape& row_shape() const final { return table_.row_shape; }
  [[nodiscard]] DType dtype() const final { return table_.dtype; }
  [[nodiscard]] Placement placement() const final { return placement_; }

  [[nodiscard]] const TableShape& table() const { return table_; }
  [[nodiscard]] int64_t row_bytes() const { return row_bytes_; }

 protected:
  Tier(TableShape table, Placement where);

  [[nodiscard]] IdRange id_range() const { return {num_rows(), "id", "rows"}; }
  [[nodiscard]] Array empty_rows(int64_t count, Placement where, Stream stream = {}) const;
  [[nodiscard]] RowLease make_lease(Array addresses, Array overflow, detail::LeaseState::Release release = {}) const;
  /// Checks the ids' type, and that `out` fits their rows.
  void check_read_into(const ArrayView& ids, const ArrayView& out) const;

 private:
  TableShape table_;
  int64_t row_bytes_;
  Placement placement_;
};

}  // namespace featcache
