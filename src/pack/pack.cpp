#include "pack/pack.h"

#include <algorithm>
#include <atomic>

#include "base/checksum.h"
#include "base/fail.h"
#include "base/text.h"
#include "base/threads.h"
#include "cache/cache_layout.h"
#include "pack/pack_writer.h"
#include "pack/packed_batch.h"

namespace featcache {
namespace {

/// So many lists are sampled to see whether a pack matches. Any other list that differs is found out when it is read.
constexpr int64_t kProbedLists = 64;
/// Hot rows that find no slot, as when another loader's batches are in the way, are no reason to pack again up to this.
constexpr int64_t kCopiedHotBytes = int64_t{8} << 20;

RowFile& file_under(Tier& top) { return *top.table().host_source()->original_file(); }

PackOrigin origin_of(Tier& top) {
  const std::string table =
      fmt::format("{} {} {}", file_under(top).stamp(), top.num_rows(), top.table().stored_row_bytes());
  std::string caches;
  for (const Tier* tier : hot_caches(top))
    caches += fmt::format("{}x{} ", tier->cache().layout().sets, tier->cache().layout().ways);
  return {checksum_of(table.data(), std::ssize(table)), checksum_of(caches.data(), std::ssize(caches))};
}

/// These two throw an IoError with the reason unless the pack matches.
void require_same_origin(const PackIndex& index, PackOrigin origin) {
  if (index.origin.table != origin.table) fail<IoError>("the table's file has changed");
  if (index.origin.caches != origin.caches) fail<IoError>("the caches have other sizes");
}

void require_same_lists(const PackIndex& index, const IdLists& lists) {
  bool same = std::ssize(index.parts) == lists.count;
  for (int64_t list = 0; same && list < lists.count; list += ceil_div(lists.count, kProbedLists))
    same = key_of(lists.ids_of(list)) == index.parts[list].key;
  if (!same) fail<IoError>("the graph, the seeds or the loader's options have changed");
}

class Pack final : public PackedBatches {
 public:
  Pack(std::shared_ptr<Tier> top, PackName name, PackFileReader files, std::vector<PackPart> parts,
       std::shared_ptr<const HotRows> hot)
      : top_(std::move(top)), name_(std::move(name)), parts_(std::move(parts)), files_(std::move(files)) {
    std::ranges::sort(parts_, {}, &PackPart::key);
    const Placement where = top_->is_cache() ? top_->placement() : Placement::cpu();
    PackDelivery delivery{top_->table().format(), where, std::move(hot), std::nullopt};
    if (where.on_device()) delivery.owned_stream.emplace(where.device);
    // A device may be given a pinned lease, so all of its rows must be pinned.
    const auto is_pageable = [](const Tier* cache) { return cache->placement() == Placement::cpu(); };
    if (!where.on_device() && std::ranges::any_of(hot_caches(*top_), is_pageable)) delivery.where = Placement::cpu();
    delivery_ = std::make_shared<const PackDelivery>(std::move(delivery));
  }

  std::optional<PendingRows> read(const Array& ids, bool gather) override {
    if (ids.size() == 0) return std::nullopt;
    const ListKey key = key_of(ids);
    const auto part = std::ranges::lower_bound(parts_, key, {}, &PackPart::key);
    if (part == parts_.end() || part->key != key) {
      give_up(error_of([] { fail<IoError>("a batch is not among those that were packed"); }));
      return std::nullopt;
    }
    count_in_stats(*part);
    return gather ? PendingRows{.array = start<Array>(*part)} : PendingRows{.lease = start<RowLease>(*part)};
  }

  /// The files stay open, so the other batches are still read from them.
  void give_up(const std::exception_ptr& error) noexcept override {
    top_->hint_errors()->add(error);
    if (given_up_.exchange(true)) return;
    top_->hint_errors()->attempt([&] {
      try {
        std::rethrow_exception(error);
      } catch (const IoError& cause) {
        fmt::print(stderr,
                   "featcache: the pack in {} is faulty, as {}. Such batches are read from the table, and the next "
                   "loader packs again.\n",
                   name_.text(), printable(cause.what()));
      }
      name_.remove_files();
    });
  }

 private:
  void count_in_stats(const PackPart& part) const {
    int64_t left = part.num_ids();
    for (size_t level = 0; const Tier* tier : top_->caches()) {
      const int64_t hits = level < kHotCaches ? part.hot_rows[level++] : 0;
      left -= hits;
      tier->cache().count_served(hits, left);
    }
    file_under(*top_).count_served(left);
  }

  template <class T>
  Future<T> start(const PackPart& part) const {
    const auto promise = std::make_shared<Promise<T>>();
    Future<T> future = Promise<T>::future(promise, top_);
    const auto batch = std::make_shared<PackedBatch>(delivery_, part);
    files_.read(batch->memory(), batch->bytes(), part.offset, [promise, batch](const std::exception_ptr& error) {
      if (error) return promise->set_error(error);
      run_on_worker([promise, batch] {
        if (const std::exception_ptr failure = error_of([&] { batch->deliver(*promise); })) promise->set_error(failure);
      });
    });
    return future;
  }

  std::shared_ptr<Tier> top_;
  PackName name_;
  /// By key.
  std::vector<PackPart> parts_;
  std::shared_ptr<const PackDelivery> delivery_;
  std::atomic<bool> given_up_ = false;
  PackFileReader files_;
};

/// `hot` is null, unless the pack was just written with those rows.
std::shared_ptr<PackedBatches> open_existing(const std::shared_ptr<Tier>& top, const PackName& name, PackOrigin origin,
                                             const IdLists& lists, std::shared_ptr<const HotRows> hot) {
  PackIndex index;
  PackFileReader files(name, file_under(*top), index);
  require_same_origin(index, origin);
  if (!hot) {
    require_same_lists(index, lists);
    if (index.crowded != 0 &&
        std::ranges::none_of(hot_caches(*top), [](Tier* tier) { return tier->cache().has_residents(); }))
      fail<IoError>("the caches have more room now");
    HotIds held = index.hot_ids;
    hot = std::make_shared<const HotRows>(*top, held, kCopiedHotBytes);
  }
  if (!hot->are(index.hot_ids)) fail<IoError>("the caches hold the rows of another pack");
  return std::make_shared<Pack>(top, name, std::move(files), std::move(index.parts), std::move(hot));
}

}  // namespace

std::shared_ptr<PackedBatches> open_pack(const std::shared_ptr<Tier>& top, const PackName& name, const IdLists& lists) {
  top->table().updates().require_open();
  const PackOrigin origin = origin_of(*top);
  std::string remark;
  try {
    if (name.any_file_exists()) return open_existing(top, name, origin, lists, nullptr);
  } catch (const IoError& error) {
    remark = fmt::format(" again, as {}", printable(error.what()));
  }
  return open_existing(top, name, origin, lists, write_pack(*top, name, lists, origin, remark));
}

}  // namespace featcache
