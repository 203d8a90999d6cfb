#include "bridge.h"
#include "cache/shared/shared_cache.h"
#include "dataset/manifest.h"
#include "runtime/lease_state.h"
#include "table/at_exit.h"
#include "table/tier.h"

namespace featcache::python {
namespace {

using KeyParts = std::tuple<bool, std::string, std::string>;

FeatureKey key_of(const KeyParts& parts) {
  return {std::get<0>(parts) ? Domain::kEdge : Domain::kNode, std::get<1>(parts), std::get<2>(parts)};
}

std::optional<std::string> name_if_any(Codec codec) {
  return codec == Codec::kNone ? std::nullopt : std::optional<std::string>(codec_name(codec));
}

template <class T>
void bind_future(nb::module_& module, const char* name) {
  nb::class_<Future<T>>(module, name)
      .def("ready", &Future<T>::ready)
      .def("wait", &Future<T>::wait, Waiting())
      .def("on", &Future<T>::on, Waiting());
}

void bind_stats(nb::module_& module) {
  nb::class_<TierStats>(module, "TierStats")
      .def_ro("name", &TierStats::name)
      .def_prop_ro("device", [](const TierStats& tier) { return tier.placement.name(); })
      .def_ro("hits", &TierStats::hits)
      .def_ro("misses", &TierStats::misses)
      .def_ro("capacity_rows", &TierStats::capacity_rows)
      .def_ro("capacity_bytes", &TierStats::capacity_bytes)
      .def_ro("lookahead_ids", &TierStats::lookahead_ids)
      .def_ro("swept_rows", &TierStats::swept_rows)
      .def_ro("updated_rows", &TierStats::updated_rows)
      .def_ro("key_lookups", &TierStats::key_lookups)
      .def_ro("disk_reads", &TierStats::disk_reads)
      .def_ro("disk_bytes", &TierStats::disk_bytes)
      .def_ro("merge_gap_bytes", &TierStats::merge_gap_bytes)
      .def_ro("io_backend", &TierStats::io_backend)
      .def_ro("direct_io", &TierStats::direct_io)
      .def_ro("io_fallback_reason", &TierStats::io_fallback_reason)
      .def_ro("held_bytes", &TierStats::held_bytes)
      .def_ro("spare_bytes", &TierStats::spare_bytes)
      .def_ro("hint_errors", &TierStats::hint_errors)
      .def_prop_ro("last_hint_error", [](const TierStats& tier) { return message_text(tier.last_hint_error); });
  nb::class_<MemoryStats>(module, "MemoryStats")
      .def_ro("cache_bytes", &MemoryStats::cache_bytes)
      .def_ro("spare_bytes", &MemoryStats::spare_bytes)
      .def_ro("staging_bytes", &MemoryStats::staging_bytes)
      .def_ro("array_bytes", &MemoryStats::array_bytes)
      .def_ro("idle_bytes", &MemoryStats::idle_bytes);
  nb::class_<Stats>(module, "Stats")
      .def_ro("tiers", &Stats::tiers)
      .def_ro("host_memory", &Stats::host_memory)
      .def_ro("device_memory", &Stats::device_memory)
      .def_ro("background_errors", &Stats::background_errors);
}

/// A feature's table. It holds the feature, so that a table is always destroyed by one of its tiers.
struct TableHandle {
  std::shared_ptr<Feature> feature;

  [[nodiscard]] Table& table() const { return Tier::of(*feature).table(); }
};

void bind_table(nb::module_& module) {
  using Self = const TableHandle&;
  const auto if_any = [](const std::filesystem::path& path) {
    return path.empty() ? std::nullopt : std::optional(path);
  };
  nb::class_<TableHandle>(module, "Table")
      .def("is_same", [](Self self, Self other) { return &self.table() == &other.table(); })
      .def_prop_ro("read_only_reason", [](Self self) { return self.table().schema().read_only_reason; })
      .def_prop_ro("device", [](Self self) { return self.table().source_info().placement.name(); })
      .def_prop_ro("files", [](Self self) { return self.table().source_info().files; })
      .def_prop_ro("folder", [if_any](Self self) { return if_any(self.table().source_info().folder); })
      .def("stored_updates", [](Self self) { return self.table().stored_updates(); }, Working());
}

void bind_feature(nb::module_& module) {
  using Self = const FeatureHandle&;
  using Ids = const Array&;
  using Named = const std::optional<Announcement>&;
  nb::class_<FeatureHandle>(module, "Feature")
      .def(
          "read", [](Self self, Ids ids, Stream stream) { return self.feature->read(ids, stream); }, Working())
      .def(
          "read_into",
          [](Self self, Ids ids, const Array& out, Stream stream) {
            self.feature->read_into(ids, out.mutable_view(), stream);
          },
          Working())
      .def(
          "read_all_async", [](Self self, Stream stream) { return Tier::of(*self.feature).read_all_async(stream); },
          Working())
      .def(
          "read_async",
          [](Self self, Ids ids, Stream stream, Named announcement) {
            return self.feature->read_async(ids, stream, announcement.value_or(Announcement()));
          },
          Working())
      .def(
          "acquire_async",
          [](Self self, Ids ids, Stream stream, Named announcement) {
            return self.feature->acquire_async(ids, stream, announcement.value_or(Announcement()));
          },
          Working())
      .def(
          "announce", [](Self self, Ids ids, Stream stream) { return self.feature->announce(ids, stream); }, Working())
      .def(
          "warm_up", [](Self self, Ids ids, Stream stream) { self.feature->warm_up(ids, stream); }, Working())
      .def(
          "cached_ids", [](Self self) { return self.feature->cached_ids(); }, Working())
      .def(
          "update",
          [](Self self, Ids ids, const Array& values, Stream stream) { self.feature->update(ids, values, stream); },
          Working())
      .def(
          "update_all", [](Self self, const Array& values, Stream stream) { self.feature->update(values, stream); },
          Working())
      .def(
          "update_async",
          [](Self self, Ids ids, const Array& values, Stream stream) {
            return self.feature->update_async(ids, values, stream);
          },
          Working())
      .def(
          "flush", [](Self self) { self.feature->flush(); }, Working())
      .def(
          "close", [](Self self) { self.feature->close(); }, Working())
      .def(
          "stats", [](Self self) { return self.feature->stats(); }, Working())
      .def_prop_ro("table", [](Self self) { return TableHandle{self.feature}; })
      .def_prop_ro("is_cache", [](Self self) { return Tier::of(*self.feature).is_cache(); })
      .def_prop_ro(
          "without_device_caches",
          [](Self self) { return FeatureHandle{Tier::of(*self.feature).without_device_caches().shared_from_this()}; })
      .def_prop_ro(
          "writes_back",
          [](Self self) { return Tier::of(*self.feature).is_cache() && Tier::of(*self.feature).cache().writes_back(); })
      .def_prop_ro("shared_name_and_bytes",
                   [](Self self) {
                     const std::optional<SharedName> shared = shared_name_of(*self.feature);
                     return shared ? std::optional(std::tuple(shared->name, shared->budget_bytes)) : std::nullopt;
                   })
      .def_prop_ro("num_rows", [](Self self) { return self.feature->num_rows(); })
      .def_prop_ro("row_shape", [](Self self) { return self.feature->row_shape(); })
      .def_prop_ro("dtype", [](Self self) { return self.feature->dtype().name(); })
      .def_prop_ro("codec", [](Self self) { return name_if_any(self.feature->codec()); })
      .def_prop_ro("device", [](Self self) { return self.feature->placement().name(); });
}

void bind_factories(nb::module_& module) {
  using Path = const std::filesystem::path&;
  using Text = const std::string&;
  nb::enum_<Policy>(module, "Policy").value("lfu", Policy::kLfu).value("lru", Policy::kLru);
  nb::enum_<IoBackend>(module, "IoBackend")
      .value("auto", IoBackend::kAuto)
      .value("io_uring", IoBackend::kIoUring)
      .value("pread", IoBackend::kPread);
  nb::enum_<MissingKeys>(module, "MissingKeys")
      .value("error", MissingKeys::kError)
      .value("zeros", MissingKeys::kZeros)
      .value("random", MissingKeys::kRandom);
  nb::class_<DiskOptions>(module, "DiskOptions")
      .def(nb::init<IoBackend, bool, std::optional<int64_t>, std::filesystem::path, bool>());

  module.def("capacity_bytes",
             [](Text capacity, int64_t table_bytes) { return Capacity(capacity).bytes(table_bytes); });
  module.def(
      "memory_feature", [](const Array& table) { return FeatureHandle{MemoryFeature::create(table)}; }, Working());
  module.def(
      "disk_feature",
      [](const std::vector<std::filesystem::path>& files, DiskOptions options, Text key,
         const std::optional<std::string>& dtype, const std::optional<Shape>& row_shape, int64_t offset) {
        options.key = key;
        options.dtype = dtype == kFloat8.name() ? kFloat8 : dtype_named(dtype);
        options.row_shape = row_shape;
        options.offset = offset;
        return FeatureHandle{DiskFeature::open(files, options)};
      },
      Working());
  module.def(
      "kv_feature",
      [](Path folder, const std::optional<Shape>& row_shape, const std::optional<std::string>& dtype,
         MissingKeys missing, bool read_only, uint64_t seed, std::optional<double> scale) {
        return FeatureHandle{KvFeature::open(folder, {row_shape, dtype_named(dtype), missing, read_only, seed, scale})};
      },
      Working());
  module.def("host_cache", [](const FeatureHandle& fallback, Text capacity, Policy policy, bool pinned, bool lookahead,
                              bool sweeps, bool write_back, Text shared) {
    // Only the wait for another process to make a shared cache can be given up.
    std::optional<Interruptible> waiting;
    std::optional<Unlocked> working;
    shared.empty() ? static_cast<void>(working.emplace()) : static_cast<void>(waiting.emplace());
    return FeatureHandle{
        HostCache::create(fallback.feature, capacity, {policy, pinned, lookahead, sweeps, write_back, shared})};
  });
  module.def(
      "gpu_cache",
      [](const FeatureHandle& fallback, Text capacity, int device, Policy policy, bool lookahead, bool write_back) {
        return FeatureHandle{GpuCache::create(fallback.feature, capacity, {device, policy, lookahead, write_back})};
      },
      Working());
}

void bind_store(nb::module_& module) {
  using Entry = std::tuple<KeyParts, FeatureHandle, double, std::optional<int64_t>>;
  nb::class_<FeatureStore>(module, "FeatureStore")
      .def_static(
          "create",
          [](const std::vector<Entry>& given, const std::string& host_cache,
             const std::optional<std::string>& gpu_cache, int device, Policy policy, bool lookahead,
             const std::string& shared) {
            std::vector<FeatureStore::Entry> entries;
            entries.reserve(given.size());
            for (const auto& [key, handle, weight, rows] : given)
              entries.push_back({key_of(key), handle.feature, weight, rows});
            return FeatureStore(entries, {host_cache, gpu_cache ? std::optional<Capacity>(*gpu_cache) : std::nullopt,
                                          device, policy, lookahead, shared});
          },
          Working())
      .def("at", [](const FeatureStore& store, const KeyParts& key) { return FeatureHandle{store.at(key_of(key))}; })
      .def("flush", &FeatureStore::flush, Working())
      .def("close", &FeatureStore::close, Working());
}

}  // namespace

void bind_features(nb::module_& module) {
  nb::class_<RowLease>(module, "RowLease")
      .def_prop_ro("num_rows", &RowLease::num_rows)
      .def_prop_ro("row_shape", [](const RowLease& lease) { return lease.row_shape(); })
      .def_prop_ro("dtype", [](const RowLease& lease) { return lease.dtype().name(); })
      .def_prop_ro("codec", [](const RowLease& lease) { return name_if_any(lease.codec()); })
      .def_prop_ro("device", [](const RowLease& lease) { return lease.placement().name(); })
      .def_prop_ro("addresses", [](const RowLease& lease) { return reinterpret_cast<uintptr_t>(lease.addresses()); })
      .def("record", &RowLease::record, Working())
      .def("gather", &detail::LeaseState::gather_first, Working());
  const nb::class_<Announcement> announcement(module, "Announcement");
  bind_future<Array>(module, "ArrayFuture");
  bind_future<RowLease>(module, "LeaseFuture");
  bind_future<void>(module, "UpdateFuture");
  module.def("flush_before_exit", flush_before_exit, Working());
  bind_stats(module);
  bind_table(module);
  bind_feature(module);
  bind_factories(module);
  bind_store(module);
}

}  // namespace featcache::python
