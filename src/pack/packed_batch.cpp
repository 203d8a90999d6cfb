#include "pack/packed_batch.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/fail.h"
#include "base/trace.h"
#include "runtime/arrays.h"
#include "runtime/rows.h"

namespace featcache {

PackedBatch::PackedBatch(std::shared_ptr<const PackDelivery> delivery, const PackPart& part)
    : delivery_(std::move(delivery)), part_(part), row_bytes_(delivery_->format.row_bytes()) {
  const bool uploads = delivery_->where.on_device();
  const int64_t uploaded_bytes = uploads ? (part.cold_rows + part.hot_rows[1]) * row_bytes_ : 0;
  buffer_ = Array::empty({std::max(bytes(), uploaded_bytes) + kPackPageBytes}, kUInt8,
                         uploads ? Placement::pinned() : delivery_->where);
  memory_ = elements<std::byte>(buffer_) + -reinterpret_cast<uintptr_t>(buffer_.data()) % kPackPageBytes;
}

std::span<const Place> PackedBatch::checked_places() const {
  const std::span places(reinterpret_cast<const Place*>(memory_ + part_.places_offset(row_bytes_)), part_.num_ids());
  if (checksum_of(memory_, part_.cold_rows * row_bytes_) != part_.rows_checksum ||
      checksum_of(places.data(), static_cast<int64_t>(places.size_bytes())) != part_.places_checksum) {
    fail<IoError>("the part at byte {} is damaged", part_.offset);
  }
  return places;
}

RowLease PackedBatch::make_lease(Array addresses, Array cold_rows) const {
  return detail::LeaseState::make(
      {delivery_->format, std::move(addresses), std::move(cold_rows)},
      [hot = delivery_->hot](const std::vector<cuda::Event>& events) { hot->keep_until(events); });
}

RowLease PackedBatch::lease_on_host() const {
  const std::span<const Place> places = checked_places();
  const std::span<std::byte* const> hot = delivery_->hot->addresses();
  const Array addresses = make_records<std::byte*>(std::ssize(places), delivery_->where);
  auto** next = elements<std::byte*>(addresses);
  // Hot and cold rows alternate at random, so the choice between them is made without a branch.
  std::byte* const none = nullptr;
  std::byte* const* table = hot.empty() ? &none : hot.data();
  for (const size_t place : places) {
    const uintptr_t if_hot = -static_cast<uintptr_t>(place < hot.size());
    const auto hot_row = reinterpret_cast<uintptr_t>(table[place & if_hot]);
    const uintptr_t cold_row = reinterpret_cast<uintptr_t>(memory_) + (place - hot.size()) * row_bytes_;
    *next++ =
        reinterpret_cast<std::byte*>((hot_row & if_hot) | (cold_row & ~if_hot));  // NOLINT(performance-no-int-to-ptr)
  }
  return make_lease(addresses, buffer_);
}

/// The rows that are hot on the host are put behind the cold ones, so that all cross the bus in one copy.
RowLease PackedBatch::lease_on_device() const {
  const std::span<const Place> places = checked_places();
  const std::span<std::byte* const> hot = delivery_->hot->addresses();
  const auto on_device = static_cast<size_t>(delivery_->hot->rows_in_first_cache());
  const Stream stream = delivery_->stream();
  const int64_t uploaded_rows = part_.cold_rows + part_.hot_rows[1];
  const Array rows = Array::empty({uploaded_rows * row_bytes_}, kUInt8, delivery_->where, stream);
  const Array addresses = make_records<std::byte*>(std::ssize(places), delivery_->where, stream);
  const Array listed = make_records<std::byte*>(std::ssize(places), Placement::pinned());

  std::vector<std::byte*> on_host;
  on_host.reserve(part_.hot_rows[1]);
  const RowMap uploaded = RowMap::strided(rows.data(), row_bytes_);
  auto** next = elements<std::byte*>(listed);
  for (const size_t place : places) {
    if (place < on_device) {
      *next++ = hot[place];
    } else if (place < hot.size()) {
      *next++ = uploaded[part_.cold_rows + std::ssize(on_host)];
      on_host.push_back(hot[place]);
    } else {
      *next++ = uploaded[static_cast<int64_t>(place - hot.size())];
    }
  }
  copy_rows({.from = RowMap::listed(on_host.data()),
             .to = RowMap::strided(memory_ + part_.cold_rows * row_bytes_, row_bytes_),
             .count = std::ssize(on_host),
             .row_bytes = row_bytes_});
  cuda::copy(elements<std::byte>(rows), memory_, rows.size(), stream);
  note_use(buffer_, stream);
  cuda::copy(elements<std::byte>(addresses), listed.data(), listed.size() * listed.dtype().bytes, stream);
  note_use(listed, stream);
  return make_lease(addresses, rows);
}

template <class T, class Convert>
void PackedBatch::deliver_as(Promise<T>& promise, const Convert& convert) {
  const TraceSpan span("unpack");
  const Placement where = delivery_->where;
  std::optional<cuda::DeviceScope> scope;
  if (where.on_device()) scope.emplace(where.device);
  const Stream stream = delivery_->stream();
  T rows = convert(scope ? lease_on_device() : lease_on_host(), stream);
  DeviceWork work = scope ? DeviceWork{where.device, cuda::Event(stream), {}} : DeviceWork();
  // Once the consumer has the rows, dropping them and the loader must free the caches' slots at once.
  buffer_ = {};
  delivery_ = nullptr;
  promise.set_value(std::move(rows), std::move(work));
}

void PackedBatch::deliver(Promise<RowLease>& lease) {
  deliver_as(lease, [](RowLease rows, Stream /*stream*/) { return rows; });
}

void PackedBatch::deliver(Promise<Array>& array) {
  deliver_as(array, [](const RowLease& rows, Stream stream) { return rows.gather(stream); });
}

}  // namespace featcache
