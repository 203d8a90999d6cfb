#include "base/fail.h"
#include "base/thread_pool.h"
#include "runtime/arrays.h"
#include "runtime/coding.h"
#include "runtime/ids.h"
#include "runtime/lease_state.h"
#include "runtime/rows.h"

namespace featcache {
namespace detail {

RowLease LeaseState::make(LeasedRows rows, Release release) {
  return RowLease(std::make_shared<LeaseState>(std::move(rows), std::move(release)));
}

void LeaseState::amend(const RowLease& lease, std::span<const int64_t> positions, const RowLease& fresh,
                       std::span<const int64_t> fresh_rows, Stream stream) {
  lease.state_->amendments_.push_back(fresh);
  scatter_rows(rows_of(fresh).addresses, fresh_rows, rows_of(lease).addresses, positions, stream);
}

RowLease LeaseState::select(const RowLease& lease, const Array& places, Stream stream) {
  const LeasedRows& rows = rows_of(lease);
  const Array addresses = make_records<std::byte*>(places.size(), lease.placement(), stream);
  const RowCopy copy{featcache::rows_of(rows.addresses), id_span(places), featcache::rows_of(addresses), places.size(),
                     sizeof(std::byte*)};
  if (!lease.placement().on_device()) {
    copy_rows(copy);
  } else if constexpr (cuda::kBuilt) {
    copy_rows_cuda({copy}, stream);
    note_use(places, stream);
    lease.record(stream);
  }
  RowLease selected = make({rows.format, addresses, {}});
  selected.state_->amendments_.push_back(lease);
  return selected;
}

Array LeaseState::gather_first(const RowLease& lease, int64_t count, Stream stream) {
  if (count < 0 || count > lease.num_rows())
    fail<ValueError>("cannot gather {} rows of a lease that has {}", count, lease.num_rows());
  const Placement where = result_placement(lease.placement());
  std::optional<cuda::DeviceScope> scope;
  if (where.on_device()) scope.emplace(where.device, stream);
  Array out = Array::empty(with_rows(count, lease.row_shape()), lease.dtype(), where, stream);
  gather_into(lease, count, featcache::rows_of(out), stream);
  return out;
}

void LeaseState::gather_into(const RowLease& lease, int64_t count, const RowMap& out, Stream stream) {
  const RowFormat& format = rows_of(lease).format;
  const RowMap from = featcache::rows_of(lease);
  const RowCopy copy{.from = from, .to = out, .count = count, .row_bytes = format.row_bytes()};
  const RowDecoding decoding{from, out, count, format.width(), format.codec};
  if (!lease.placement().on_device()) {
    format.is_quantized() ? decode_rows(decoding) : copy_rows(copy);
  } else if constexpr (cuda::kBuilt) {
    format.is_quantized() ? decode_rows_cuda(decoding, stream) : copy_rows_cuda({copy}, stream);
    lease.record(stream);
  }
}

LeaseState::~LeaseState() {
  if (release_ && !mark_.inherited()) run_unattended([this] { release_(consumers_.events()); });
}

}  // namespace detail

RowLease::RowLease() : RowLease(detail::LeaseState::make({})) {}

RowLease::RowLease(std::shared_ptr<detail::LeaseState> state) : state_(std::move(state)) {}

int64_t RowLease::num_rows() const { return state_->rows_.addresses.size(); }

const Shape& RowLease::row_shape() const { return state_->rows_.format.row_shape; }

DType RowLease::dtype() const { return state_->rows_.format.dtype; }

Codec RowLease::codec() const { return state_->rows_.format.codec; }

Placement RowLease::placement() const { return state_->rows_.addresses.placement(); }

const void* const* RowLease::addresses() const {
  require_reachable(placement());
  return static_cast<const void* const*>(state_->rows_.addresses.data());
}

void RowLease::record(Stream stream) const {
  const Placement where = placement();
  if (where == Placement::cpu()) return;
  require_reachable(where);
  const cuda::DeviceScope scope(where.on_device() ? where.device : cuda::stream_info(stream).device, stream);
  note_use(state_->rows_.addresses, stream);
  note_use(state_->rows_.overflow, stream);
  for (const RowLease& amendment : state_->amendments_) amendment.record(stream);
  if (state_->release_) state_->consumers_.add(cuda::Event(stream));
}

Array RowLease::gather(Stream stream) const { return detail::LeaseState::gather_first(*this, num_rows(), stream); }

}  // namespace featcache
