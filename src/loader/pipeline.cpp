#include "loader/pipeline.h"

#include <algorithm>
#include <cassert>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "cache/cache_layout.h"
#include "runtime/memory_account.h"

namespace featcache {

void PipelineLimits::check() const {
  if (batches_in_flight < 1) fail<ValueError>("batches_in_flight is {}, but must be at least 1", batches_in_flight);
  if (const int64_t ahead = lookahead.value_or(0); ahead < 0)
    fail<ValueError>("lookahead is {}, but must not be negative", ahead);
}

int64_t PipelineLimits::most_announced() const {
  return lookahead == 0 ? 0 : std::min<int64_t>(lookahead.value_or(kMaxWindow), kMaxWindow - 1) + 1;
}

Pipeline::Pipeline(const std::vector<FeatureRequest>& requests, const PipelineLimits& limits, Stream stream)
    : limits_(limits), stream_(stream), most_in_flight_(limits.batches_in_flight), announced_ids_(requests.size()) {
  limits.check();
  for (const FeatureRequest& request : requests) {
    const size_t first = std::ranges::find(requests, request.feature, &FeatureRequest::feature) - requests.begin();
    requests_.push_back({Prefetcher(request.feature), request.id_list, request.gather, first});
    window_ids_.resize(std::max(window_ids_.size(), request.id_list + 1));
    window_ids_[request.id_list] = std::max(window_ids_[request.id_list], requests_.back().feature.window_ids());
  }
  producer_ = start_thread([this] { produce(); });
}

Pipeline::~Pipeline() {
  {
    const Lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  producer_.join();
}

void Pipeline::restart(BatchSource source, int64_t begin, int64_t end) {
  auto shared = std::make_shared<const BatchSource>(std::move(source));
  const Lock lock(mutex_);
  source_.swap(shared);
  abandoned_.splice(abandoned_.end(), started_);
  for (const Entry& entry : announced_) count_announced(entry, -1);
  announced_.clear();
  next_taken_ = next_started_ = begin;
  end_ = end;
  changed_.notify_all();
}

void Pipeline::extend() {
  const Lock lock(mutex_);
  ++end_;
  changed_.notify_all();
}

int64_t Pipeline::taken() {
  const Lock lock(mutex_);
  return next_taken_;
}

bool Pipeline::take(const HandOver& hand_over) {
  const Lock lock(mutex_);
  while (started_.empty() && next_taken_ < end_ && !stalled_) wait_interruptibly(changed_, mutex_);
  if (started_.empty() && stalled_) {
    changed_.notify_all();
    std::rethrow_exception(std::exchange(stalled_, nullptr));
  }
  if (started_.empty()) return false;
  Entries taken;
  taken.splice(taken.end(), started_, started_.begin());
  // Other consumers may be waiting for a batch that will not come.
  if (++next_taken_ == end_) changed_.notify_all();

  Entry& entry = taken.front();
  std::exception_ptr error = std::exchange(entry.error, nullptr);
  {
    const Unlock unlock(mutex_);
    if (!error) error = error_of([&] { entry.handed_over = hand_over(*entry.batch, entry.reads); });
    for (const Prefetch& read : entry.reads) refreshed_rows_ += read.refreshed_rows();
    entry.reads.clear();
    entry.batch.reset();
  }
  handed_over_.splice(handed_over_.end(), taken);
  changed_.notify_all();
  if (error) std::rethrow_exception(error);
  return true;
}

void Pipeline::produce() {
  const Lock lock(mutex_);
  while (!closing_) {
    try {
      stalled_ ? changed_.wait(mutex_) : do_next_step();
    } catch (...) {
      stalled_ = std::current_exception();
      changed_.notify_all();
    }
  }
}

void Pipeline::do_next_step() {
  in_flight_ -=
      std::erase_if(abandoned_, [](const Entry& entry) { return std::ranges::all_of(entry.reads, &Prefetch::ready); });
  in_flight_ -= std::erase_if(handed_over_, [](const Entry& entry) { return entry.handed_over.known_reached(); });
  assert(next_taken_ <= next_started_ && next_started_ + std::ssize(announced_) <= end_);
  assert(in_flight_ >= 0 && in_flight_ <= limits_.batches_in_flight);
  const bool has_more = next_started_ < end_;
  const bool may_start = has_more && in_flight_ < most_in_flight_;
  if ((!may_start || announced_in_a_row_ < kMaxAnnouncedInARow) && may_announce()) {
    announce_batch();
  } else if (may_start) {
    start_batch();
  } else if (has_more && !handed_over_.empty()) {
    wait_for_consumer();
  } else if (abandoned_.empty()) {
    changed_.wait(mutex_);
  } else {
    changed_.wait_for(mutex_, std::chrono::milliseconds(1));  // Waiting for their futures would hold up closing.
  }
}

/// Until the consumer's stream has got to the oldest batch that it was handed.
void Pipeline::wait_for_consumer() {
  const cuda::Event oldest = handed_over_.front().handed_over;
  {
    const Unlock unlock(mutex_);
    oldest.wait_quietly();  // If the device has failed, the next batch says so.
  }
  handed_over_.pop_front();
  --in_flight_;
}

/// The features of one list share its ids, so the list is announced while any of them has room. But each list takes
/// memory of its own, so all lists must have room.
bool Pipeline::may_announce() const {
  const int64_t ahead = std::ssize(announced_);
  if (next_started_ + ahead >= end_ || ahead >= limits_.most_announced()) return false;
  bool looks_ahead = false;
  for (size_t list = 0; list < window_ids_.size(); ++list) {
    if (window_ids_[list] == 0) continue;
    looks_ahead = true;
    bool has_room = false;
    for (const PlannedRead& request : requests_)
      if (request.id_list == list && !has_room)
        has_room = request.feature.room_for_announcements(announced_ids_[request.first_of_feature]) > 0;
    if (!has_room) return false;
  }
  return looks_ahead;
}

void Pipeline::count_announced(const Entry& entry, int64_t sign) {
  for (size_t i = 0; i < entry.announced_ids.size(); ++i)
    announced_ids_[requests_[i].first_of_feature] += sign * entry.announced_ids[i];
  kept_sample_bytes_ += sign * entry.kept_sample_bytes;
}

void Pipeline::announce_batch() {
  Entries entry(1);
  const std::shared_ptr<const BatchSource> source = source_;
  const int64_t index = next_started_ + std::ssize(announced_);
  const int64_t spare_sample_bytes = allowance::kKeptSamples - kept_sample_bytes_;
  ++announced_in_a_row_;
  {
    const Unlock unlock(mutex_);
    // A batch that cannot be sampled meets that error again when it starts, and the consumer gets it in its turn.
    error_of([&] {
      entry.front().batch = (*source)(index);
      announce(entry.front(), spare_sample_bytes);
    });
  }
  if (source != source_) return;
  count_announced(entry.front(), 1);
  announced_.splice(announced_.end(), entry);
}

void Pipeline::announce(Entry& entry, int64_t spare_sample_bytes) {
  const std::vector<Array> id_lists = entry.batch->id_lists();
  const Stopwatch clock;
  for (const PlannedRead& request : requests_) {
    entry.announcements.push_back(request.feature.announce(id_lists[request.id_list], stream_));
    entry.announced_ids.push_back(id_lists[request.id_list].size());
  }
  request_seconds_ += clock.seconds();
  if (entry.batch->sample_bytes() > spare_sample_bytes) entry.batch->forget_sample();
  entry.kept_sample_bytes = entry.batch->sample_bytes();
}

void Pipeline::start_batch() {
  Entries entry;
  if (announced_.empty()) {
    entry.emplace_back();
  } else {
    entry.splice(entry.end(), announced_, announced_.begin());
    count_announced(entry.front(), -1);
  }
  const std::shared_ptr<const BatchSource> source = source_;
  const int64_t index = next_started_++;
  announced_in_a_row_ = 0;
  ++in_flight_;
  int64_t affordable = most_in_flight_;
  {
    const Unlock unlock(mutex_);
    Entry& own = entry.front();
    own.error = error_of([&] {
      if (!own.batch) own.batch = (*source)(index);
      affordable = start(own);
    });
    own.announcements.clear();
  }
  most_in_flight_ = std::min(most_in_flight_, affordable);
  Entries& next = source == source_ ? started_ : abandoned_;
  next.splice(next.end(), entry);
  changed_.notify_all();
}

int64_t Pipeline::start(Entry& entry) {
  const std::vector<Array> id_lists = entry.batch->id_lists();
  const std::vector<Array> delivered = entry.batch->delivered_id_lists();
  const int64_t affordable = affordable_in_flight(id_lists, entry.batch->sample_bytes());
  const Stopwatch clock;
  entry.announcements.resize(requests_.size());
  for (size_t i = 0; i < requests_.size(); ++i) {
    const PlannedRead& request = requests_[i];
    entry.reads.emplace_back(request.feature, PrefetchIds{id_lists[request.id_list], delivered[request.id_list]},
                             request.gather, std::move(entry.announcements[i]), stream_);
  }
  request_seconds_ += clock.seconds();
  entry.batch->complete();
  return affordable;
}

/// The memory for the rows of `batches_in_flight` + 1 batches, and a fixed allowance, must also cover their samples and
/// bookkeeping.
int64_t Pipeline::affordable_in_flight(const std::vector<Array>& id_lists, int64_t sample_bytes) const {
  double row_bytes = 0;
  auto other_bytes = static_cast<double>(1 + sample_bytes);
  for (const PlannedRead& request : requests_) {
    const Feature& feature = request.feature.feature();
    const auto count = static_cast<double>(id_lists[request.id_list].size());
    row_bytes += count * static_cast<double>(byte_size(feature.row_shape(), feature.dtype()));
    other_bytes += count * allowance::kBookkeepingPerRow;
  }
  const auto wanted = static_cast<double>(limits_.batches_in_flight);
  const double held = ((wanted + 1) * row_bytes + allowance::kBatchBookkeeping) / (row_bytes + other_bytes);
  return held - 1 >= wanted ? limits_.batches_in_flight : std::max<int64_t>(static_cast<int64_t>(held) - 1, 1);
}

}  // namespace featcache
