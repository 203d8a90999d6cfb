#include "storage/write_back/spill_file.h"

#include <algorithm>
#include <cstring>

#include "base/checksum.h"
#include "base/fail.h"

namespace featcache {
namespace {

constexpr int64_t kMostSegmentBytes = int64_t{4} << 20;

/// What comes before a record's row.
struct RecordHead {
  int64_t key;
  uint64_t checksum;

  static RecordHead of(const std::byte* record) {
    RecordHead head{};
    std::memcpy(&head, record, sizeof head);
    return head;
  }
};

}  // namespace

SpillFile::SpillFile(std::optional<File> folder, std::string name, int64_t row_bytes, int64_t id_bound)
    : folder_(std::move(folder)),
      name_(std::move(name)),
      row_bytes_(row_bytes),
      record_bytes_(row_bytes + int64_t{sizeof(RecordHead)}),
      index_(id_bound),
      reader_(std::bind_front(&SpillFile::look_up, this), row_bytes) {}

std::shared_lock<std::shared_mutex> SpillFile::lock_to_read() const {
  const std::lock_guard turn(turnstile_);
  return std::shared_lock(mutex_);
}

std::unique_lock<std::shared_mutex> SpillFile::lock_to_change() {
  const std::lock_guard turn(turnstile_);
  return std::unique_lock(mutex_);
}

WantedRows SpillFile::take_own(WantedRows& wanted) const {
  if (is_empty_) return WantedRows(0);
  WantedRows own(wanted.size());
  const auto lock = lock_to_read();
  wanted.offer_to([&](int64_t id, std::byte* place) {
    const bool is_spilled = index_.find(id) != SpillIndex::kNone;
    if (is_spilled) own.add(id, place);
    return is_spilled;
  });
  return own;
}

void SpillFile::look_up(std::span<const uint64_t> keys, const rocks::VisitRow& visit) const {
  std::vector<std::byte> record(record_bytes_);
  const std::byte* row = record.data() + sizeof(RecordHead);
  const auto lock = lock_to_read();
  for (const uint64_t key : keys) {
    const int64_t number = index_.find(static_cast<int64_t>(key));
    if (number == SpillIndex::kNone) {
      visit(key, nullptr);
      continue;
    }
    file_->read(record.data(), record_bytes_, number * record_bytes_);
    if (RecordHead::of(record.data()).checksum != checksum_of(row, row_bytes_) + key)
      fail<IoError>("the disk of {} has damaged the row {}, which had changed since the last flush", name_, key);
    visit(key, row);
  }
}

void SpillFile::write(const Update& rows) {
  if (!file_) {
    if (!folder_ || folder_->is_deleted()) fail<IoError>("{} was deleted while it was open", name_);
    File made = File::scratch(held_path(*folder_), fmt::format("the unflushed rows of {}", name_));
    made.expect_random_reads();
    segment_records_ = std::max<int64_t>(std::min(kMostSegmentBytes / record_bytes_, rows.values.shape()[0]), 1);
    const auto lock = lock_to_change();
    file_ = std::make_unique<File>(std::move(made));
  }
  clean();
  const Array piece = Array::empty({segment_records_, record_bytes_}, kUInt8);
  for (int64_t first = 0; first < rows.size(); first += segment_records_) {
    const int64_t count = std::min(segment_records_, rows.size() - first);
    const RowMap records = rows_of(piece);
    copy_rows({rows_of(rows.values), id_span(slice(rows.positions, first, first + count)),
               RowMap::strided(records[0] + sizeof(RecordHead), record_bytes_), count, row_bytes_});
    for (int64_t i = 0; i < count; ++i) {
      const int64_t key = elements<int64_t>(rows.ids)[first + i];
      const RecordHead head{key, checksum_of(records[i] + sizeof(RecordHead), row_bytes_) + key};
      std::memcpy(records[i], &head, sizeof head);
    }
    append(records[0], count);
  }
}

void SpillFile::open_segment() {
  const int64_t free = std::ranges::find(current_, kFreeSegment) - current_.begin();
  if (free == std::ssize(current_)) current_.push_back(0);
  current_[free] = 0;
  open_ = free;
  room_ = segment_records_;
}

void SpillFile::append(const std::byte* records, int64_t count) {
  while (count > 0) {
    if (room_ == 0) open_segment();
    const int64_t part = std::min(count, room_);
    const int64_t first = (open_ + 1) * segment_records_ - room_;
    file_->write(records, part * record_bytes_, first * record_bytes_);
    // Only a sync tells of a disk that fails, and the caller still has the rows then.
    file_->sync();
    room_ -= part;
    count -= part;
    const auto lock = lock_to_change();
    is_empty_ = false;
    for (int64_t number = first; number < first + part; ++number, records += record_bytes_) {
      const int64_t outdated = index_.exchange(RecordHead::of(records).key, number);
      ++current_[open_];
      outdated != SpillIndex::kNone ? --current_[outdated / segment_records_] : ++all_current_;
    }
  }
}

void SpillFile::clean() {
  constexpr int64_t kSpareSegments = 4;
  for (;;) {
    int64_t used = 0;
    int64_t emptiest = kFreeSegment;
    for (int64_t segment = 0; segment < std::ssize(current_); ++segment) {
      if (current_[segment] == kFreeSegment || segment == open_) continue;
      ++used;
      if (emptiest == kFreeSegment || current_[segment] < current_[emptiest]) emptiest = segment;
    }
    if ((used - kSpareSegments) * segment_records_ <= 2 * all_current_) return;
    if (current_[emptiest] > 0) {
      const Array segment = Array::empty({segment_records_, record_bytes_}, kUInt8);
      const RowMap records = rows_of(segment);
      const int64_t first = emptiest * segment_records_;
      file_->read(records[0], segment.size(), first * record_bytes_);
      int64_t kept = 0;
      for (int64_t i = 0; i < segment_records_; ++i) {
        if (index_.find(RecordHead::of(records[i]).key) == first + i)
          std::memmove(records[kept++], records[i], record_bytes_);
      }
      if (kept != current_[emptiest])
        fail<IoError>("the disk of {} has damaged rows that had changed since the last flush", name_);
      append(records[0], kept);
    }
    current_[emptiest] = kFreeSegment;
  }
}

void SpillFile::clear() noexcept {
  if (!file_) return;
  std::unique_ptr<File> dropped;  // Closing it frees its blocks, for which no reader should wait.
  const auto lock = lock_to_change();
  dropped.swap(file_);
  index_.clear();
  is_empty_ = true;
  current_.clear();
  all_current_ = open_ = room_ = 0;
}

}  // namespace featcache
