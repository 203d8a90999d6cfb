#include "featcache/tiers.h"
#include "storage/memory_source.h"
#include "table/device_tier.h"
#include "table/host_tier.h"

namespace featcache {
namespace {

/// Reads run on the caller's stream, unless they have to wait for an update.
class DeviceSourceTier final : public DeviceTier {
 public:
  DeviceSourceTier(DeviceMemorySource& source, std::unique_ptr<DeviceMemorySource>&& owner)
      : DeviceTier(std::move(owner)), source_(source) {}

 private:
  std::shared_ptr<Promise<Array>> queue_read(const Request& request, const std::optional<Array>& out,
                                             Stream stream) override {
    const Array rows = out ? *out : empty_rows(request.ids.size(), Placement::cuda(device()), stream);
    return start(rows, request.ids, rows, stream);
  }

  std::shared_ptr<Promise<RowLease>> queue_lease(const Request& request, Stream stream) override {
    const int64_t count = request.ids.size();
    const Array rows = empty_rows(count, Placement::cuda(device()), stream);
    const Array addresses = make_records<std::byte*>(count, rows.placement(), stream);
    if constexpr (cuda::kBuilt) list_rows_cuda(rows_of(rows), count, elements<std::byte*>(addresses), stream);
    return start(make_lease(addresses, rows), request.ids, rows, stream);
  }

  template <class Result>
  std::shared_ptr<Promise<Result>> start(const Result& result, const Array& given_ids, const Array& rows,
                                         Stream stream) {
    auto promise = std::make_shared<Promise<Result>>();
    const DeviceIds ids = bring_ids(given_ids, stream, stream);
    if (!updates().has_pending() || cuda::stream_info(stream).capturing) {
      promise->set_value(result, gather(ids, rows, stream));
      return promise;
    }
    updates().start_later(
        static_cast<Tier*>(this),
        [=, this, queued = cuda::Event(stream)] {
          const cuda::DeviceScope scope(device());
          const Stream later = source_.own_stream();
          queued.precede(later);
          for (const Array* used : {&ids.array, &rows}) note_use(*used, later);
          promise->set_value(result, gather(ids, rows, later));
        },
        [promise](const std::exception_ptr& error) { promise->set_error(error); });
    return promise;
  }

  DeviceWork gather(const DeviceIds& ids, const Array& rows, Stream stream) {
    const cuda::Event done = source_.gather(ids.array, ids.bad_id(), rows, stream);
    keep_until(ids, done);
    return queued_work(ids, done, stream);
  }

  DeviceMemorySource& source_;
};

}  // namespace

std::shared_ptr<Feature> MemoryFeature::create(Array table) {
  if (!table.placement().on_device()) return HostTier::over(open_host_memory(std::move(table)));
  auto source = std::make_unique<DeviceMemorySource>(std::move(table));
  DeviceMemorySource& rows = *source;
  return make_tier<DeviceSourceTier>(rows, std::move(source));
}

}  // namespace featcache
