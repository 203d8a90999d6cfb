#include "table/request.h"

#include <optional>

#include "runtime/ids.h"

namespace featcache {
namespace {

std::optional<uint64_t> fingerprint_of(const ArrayView& ids) {
  if (ids.placement().on_device()) return std::nullopt;
  constexpr int64_t kSamples = 16;
  uint64_t hash = 0;
  for (int64_t i = 0; i < ids.size(); i += ceil_div(ids.size(), kSamples)) hash = random_word(hash, id_span(ids)[i]);
  return hash;
}

}  // namespace

struct AnnouncedBatch::Facts {
  Facts(const ArrayView& ids, Announcer from)
      : announcer(from), num_ids(ids.size()), fingerprint(fingerprint_of(ids)) {}

  Announcer announcer;
  int64_t num_ids;
  /// Empty for ids on a device.
  std::optional<uint64_t> fingerprint;
  std::atomic<bool> read = false;
  std::atomic<bool> expired = false;
};

AnnouncedBatch::AnnouncedBatch(const std::shared_ptr<Facts>& facts)
    : facts_(facts), num_ids_(facts->num_ids), announcer_(facts->announcer) {}

bool AnnouncedBatch::is_withdrawn() const {
  const std::shared_ptr<Facts> facts = facts_.lock();
  return !facts || facts->expired;
}

void AnnouncedBatch::expire() const {
  if (const std::shared_ptr<Facts> facts = facts_.lock()) facts->expired = true;
}

Announcement OpenAnnouncements::make(const ArrayView& ids, Announcer announcer) {
  return Announcement(std::make_shared<AnnouncedBatch::Facts>(ids, announcer));
}

AnnouncedBatch OpenAnnouncements::batch_of(const Announcement& announcement) {
  if (!announcement.batch_) return {};
  return AnnouncedBatch(std::static_pointer_cast<AnnouncedBatch::Facts>(announcement.batch_));
}

AnnouncedBatch OpenAnnouncements::take(const Announcement& announcement) {
  AnnouncedBatch batch = batch_of(announcement);
  const std::shared_ptr<AnnouncedBatch::Facts> facts = batch.facts_.lock();
  return facts && !facts->read.exchange(true) ? batch : AnnouncedBatch();
}

std::shared_ptr<AnnouncedBatch::Facts> OpenAnnouncements::facts_if_open(const AnnouncedBatch& batch) {
  std::shared_ptr<AnnouncedBatch::Facts> facts = batch.facts_.lock();
  return facts && !facts->read ? facts : nullptr;
}

void OpenAnnouncements::add(const AnnouncedBatch& batch) {
  used_ = true;
  const Lock lock(mutex_);
  // Each time that the list has doubled, so that the work per batch is constant.
  if (batches_.size() >= size_to_prune_at_) {
    batches_.remove_if([](const AnnouncedBatch& earlier) { return !facts_if_open(earlier); });
    size_to_prune_at_ = 2 * batches_.size() + 1;
  }
  batches_.push_back(batch);
}

AnnouncedBatch OpenAnnouncements::take_lookalike(const ArrayView& ids) {
  if (!used_) return {};
  const std::optional<uint64_t> fingerprint = fingerprint_of(ids);
  const Lock lock(mutex_);
  for (auto batch = batches_.begin(); batch != batches_.end();) {
    const std::shared_ptr<AnnouncedBatch::Facts> facts = facts_if_open(*batch);
    if (!facts) {
      batch = batches_.erase(batch);
      continue;
    }
    const bool may_be_same = !fingerprint || !facts->fingerprint || facts->fingerprint == fingerprint;
    if (facts->num_ids == ids.size() && may_be_same && !facts->read.exchange(true)) return *batch;
    ++batch;
  }
  return {};
}

}  // namespace featcache
