#include "storage/joined_files.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace featcache {
namespace {

struct JoinedPart {
  int64_t first_row = 0;
  std::unique_ptr<RowFile> source;
};

SourceInfo joined_info(const std::vector<JoinedPart>& parts) {
  SourceInfo info = parts.back().source->info();
  info.schema.num_rows += parts.back().first_row;
  info.files.clear();
  for (const JoinedPart& part : parts) info.files.push_back(part.source->info().files.front());
  return info;
}

class JoinedFiles final : public RowFile {
 public:
  JoinedFiles(std::vector<JoinedPart> parts, bool on_several_disks)
      : RowFile(joined_info(parts)), parts_(std::move(parts)), on_several_disks_(on_several_disks) {
    const auto rows_in = [](const JoinedPart& part) { return part.source->info().schema.num_rows; };
    largest_ = std::ranges::max_element(parts_, {}, rows_in)->source.get();
  }

  void read(const Array& ids, const RowMap& out, Priority priority, Completion done) override {
    // A counting sort by part. `ends` first holds where each part's rows start.
    const std::span<const int64_t> wanted = ids.values<int64_t>();
    std::vector<int64_t> ends(parts_.size() + 1);
    for (size_t part = 0; const int64_t id : wanted) ++ends[(part = part_of(id, part)) + 1];
    const int64_t reads = std::ranges::count_if(ends, [](int64_t rows) { return rows > 0; });
    if (reads == 0) return done(nullptr);
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    const Array own_ids = Array::empty({ids.size()}, kInt64);
    const Array targets = make_records<std::byte*>(ids.size());
    for (size_t i = 0, part = 0; i < wanted.size(); ++i) {
      part = part_of(wanted[i], part);
      elements<int64_t>(own_ids)[ends[part]] = wanted[i] - parts_[part].first_row;
      elements<std::byte*>(targets)[ends[part]++] = out[static_cast<int64_t>(i)];
    }

    const Completion part_done = joined(reads, [targets, done = std::move(done)](const auto& error) { done(error); });
    // This source may be gone once the last read has started.
    for (int64_t part = 0, begin = 0; begin < std::ssize(wanted); begin = ends[part++]) {
      if (begin == ends[part]) continue;
      const std::exception_ptr error = error_of([&] {
        parts_[part].source->read(slice(own_ids, begin, ends[part]),
                                  RowMap::listed(elements<std::byte*>(targets) + begin), priority, part_done);
      });
      if (error) part_done(error);
    }
  }

  void require_intact() const override {
    for (const JoinedPart& part : parts_) part.source->require_intact();
  }

  void write(Update& update) override { largest_->write(update); }

  [[nodiscard]] int64_t merge_gap_bytes() const override { return largest_->merge_gap_bytes(); }
  [[nodiscard]] int64_t scan_lanes() const override {
    // With a lane for each file, it does not matter which of them share a disk. The limit is a prime, so that files
    // which are dealt to the disks in turn do not put all lanes on one.
    constexpr int64_t kMostLanes = 31;
    return on_several_disks_ ? std::min(std::ssize(parts_), kMostLanes) : 1;
  }

  [[nodiscard]] RowFile* original_file() override { return this; }
  [[nodiscard]] const Disk* disk() const override { return largest_->disk(); }
  [[nodiscard]] std::string stamp() const override {
    std::string all;
    for (const JoinedPart& part : parts_) all += part.source->stamp() + ";";
    return all;
  }
  void count_served(int64_t rows) override { largest_->count_served(rows); }
  [[nodiscard]] std::unique_ptr<HostSource> open_copy(File file, const FileLayout& layout) const override {
    return largest_->open_copy(std::move(file), layout);
  }

  [[nodiscard]] TierStats stats() const override {
    TierStats all = largest_->stats();
    for (const JoinedPart& part : parts_) {
      if (part.source.get() == largest_) continue;
      const TierStats own = part.source->stats();
      for (const auto count : {&TierStats::hits, &TierStats::capacity_rows, &TierStats::capacity_bytes,
                               &TierStats::disk_reads, &TierStats::disk_bytes})
        all.*count += own.*count;
      all.direct_io &= own.direct_io;
      if (all.io_fallback_reason.empty()) all.io_fallback_reason = own.io_fallback_reason;
    }
    return all;
  }

 private:
  /// Neighbouring ids are often in the same part, so that of the one before is tried first.
  [[nodiscard]] size_t part_of(int64_t id, size_t guess) const {
    if (id >= parts_[guess].first_row && (guess + 1 == parts_.size() || id < parts_[guess + 1].first_row)) return guess;
    return std::ranges::upper_bound(parts_, id, {}, &JoinedPart::first_row) - parts_.begin() - 1;
  }

  std::vector<JoinedPart> parts_;
  bool on_several_disks_;
  /// It speaks for all, where one answer is needed.
  RowFile* largest_;
};

}  // namespace

std::unique_ptr<RowFile> open_table_source(TableFiles files, const std::string& read_only_reason,
                                           const DiskOptions& options, const DiskFinder& find_disk) {
  std::vector<JoinedPart> parts;
  std::set<const Disk*> disks;
  for (TablePart& part : std::move(files).take_parts()) {
    const FileLayout layout{{part.num_rows, part.format, read_only_reason}, part.data_offset};
    parts.push_back({part.first_row, open_file_source(std::move(part.file), layout, options, find_disk)});
    disks.insert(parts.back().source->disk());
  }
  if (parts.size() == 1) return std::move(parts.front().source);
  return std::make_unique<JoinedFiles>(std::move(parts), disks.size() > 1);
}

}  // namespace featcache
