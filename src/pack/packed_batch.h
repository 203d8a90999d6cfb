// From a part of a pack, as the disk delivers it, to the rows of a batch.
#pragma once

#include <memory>
#include <optional>

#include "pack/hot_rows.h"
#include "runtime/promise.h"
#include "runtime/row_format.h"

namespace featcache {

/// What all batches of a pack share. It may outlive the pack and the tiers.
struct PackDelivery {
  RowFormat format;
  /// Of the top tier's leases.
  Placement where;
  std::shared_ptr<const HotRows> hot;
  /// For a device, on which the rows cross the bus.
  std::optional<cuda::OwnedStream> owned_stream;

  [[nodiscard]] Stream stream() const { return owned_stream ? Stream(*owned_stream) : Stream(); }
};

class PackedBatch {
 public:
  /// Takes the memory for the part.
  PackedBatch(std::shared_ptr<const PackDelivery> delivery, const PackPart& part);

  /// Where the part is to be read to.
  [[nodiscard]] std::byte* memory() const { return memory_; }
  [[nodiscard]] int64_t bytes() const { return part_.bytes(row_bytes_); }

  /// Call one of them, once, after the part has been read. A damaged part is an IoError.
  void deliver(Promise<RowLease>& lease);
  void deliver(Promise<Array>& array);

 private:
  [[nodiscard]] std::span<const Place> checked_places() const;
  [[nodiscard]] RowLease lease_on_host() const;
  /// With the device current. The lease is ready in the order of the delivery's stream.
  [[nodiscard]] RowLease lease_on_device() const;
  [[nodiscard]] RowLease make_lease(Array addresses, Array cold_rows) const;
  template <class T, class Convert>
  void deliver_as(Promise<T>& promise, const Convert& convert);

  std::shared_ptr<const PackDelivery> delivery_;
  PackPart part_;
  int64_t row_bytes_;
  Array buffer_;
  /// The first page boundary in the buffer.
  std::byte* memory_;
};

}  // namespace featcache
