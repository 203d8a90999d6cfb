#include "storage/file_source.h"

#include <algorithm>

#include "base/fail.h"
#include "base/process.h"
#include "io/row_reader.h"

namespace featcache {
namespace {

class FileSource final : public RowFile {
 public:
  /// A copy is given the counters of its original.
  FileSource(File file, const FileLayout& layout, const DiskOptions& options, DiskFinder find_disk,
             const std::shared_ptr<DiskCounters>& original_counters = nullptr)
      : RowFile({layout.schema, Placement(Placement::Kind::kDisk), {std::filesystem::absolute(file.path())}}),
        file_(std::make_shared<File>(std::move(file))),
        file_bytes_(layout.data_offset + layout.schema.bytes()),
        options_(options),
        find_disk_(std::move(find_disk)),
        counters_(original_counters ? original_counters : std::make_shared<DiskCounters>()) {
    const std::optional<int64_t> alignment = options.direct_io ? file_->try_direct_io() : std::nullopt;
    direct_io_ = alignment.has_value();
    if (options.direct_io && !direct_io_) note_fallback(kNoDirectIo);
    file_->watch_closely();
    const std::shared_ptr<Disk> disk = choose_disk(options.io_backend);
    disk_ = disk.get();

    geometry_ = {.data_offset = layout.data_offset,
                 .row_bytes = layout.schema.row_bytes(),
                 .alignment = alignment.value_or(1),
                 .max_read_bytes = kMaxReadBytes,
                 .in_order = original_counters != nullptr,
                 .in_place = original_counters != nullptr};
    // Even with a gap given the disk is measured, as that also tells it how many queues it needs.
    if (!geometry_.in_order) geometry_.merge_gap_bytes = options.merge_gap_bytes.value_or(best_merge_gap(*disk));
    reader_.get([&] { return make_reader(disk); });
  }

  void read(const Array& ids, const RowMap& out, Priority priority, Completion done) override {
    RowReader& reader = reader_.get([this] { return make_reader(find_disk_(*file_, uring_)); });
    rows_read_ += ids.size();
    reader.read(ids.values<int64_t>(), out, priority,
                [file = file_, done = std::move(done)](const std::exception_ptr& error) {
                  done(error ? error : error_of([&] { file->require_unchanged(); }));
                });
  }

  void require_intact() const override { file_->require_unchanged(); }

  void write(Update& /*update*/) override { fail<ValueError>("{} is never written", file_->path().string()); }

  /// The page cache reads ahead by itself.
  [[nodiscard]] int64_t merge_gap_bytes() const override { return direct_io_ ? geometry_.merge_gap_bytes : 0; }

  [[nodiscard]] RowFile* original_file() override { return this; }
  [[nodiscard]] std::string stamp() const override {
    return fmt::format("{} {}", file_->stamp(), geometry_.data_offset);
  }
  [[nodiscard]] const Disk* disk() const override { return disk_; }
  void count_served(int64_t rows) override { rows_read_ += rows; }
  [[nodiscard]] std::unique_ptr<HostSource> open_copy(File file, const FileLayout& layout) const override {
    return std::make_unique<FileSource>(std::move(file), layout, options_, find_disk_, counters_);
  }

  [[nodiscard]] TierStats stats() const override {
    return {.name = "disk",
            .placement = info().placement,
            .hits = rows_read_,
            .capacity_rows = info().schema.num_rows,
            .capacity_bytes = info().schema.bytes(),
            .disk_reads = counters_->reads,
            .disk_bytes = counters_->bytes,
            .merge_gap_bytes = geometry_.merge_gap_bytes,
            .io_backend = uring_ ? "io_uring" : "pread",
            .direct_io = direct_io_,
            .io_fallback_reason = fallback_reason_};
  }

 private:
  void note_fallback(std::string_view reason) {
    fallback_reason_ += fmt::format("{}{}", fallback_reason_.empty() ? "" : "; ", reason);
  }

  std::shared_ptr<Disk> choose_disk(IoBackend backend) {
    uring_ = backend != IoBackend::kPread;
    try {
      return find_disk_(*file_, uring_);
    } catch (const IoError& error) {
      if (backend != IoBackend::kAuto) fail<IoError>("cannot read {}: {}", file_->path().string(), error.what());
      note_fallback(error.what());
    }
    uring_ = false;
    return find_disk_(*file_, uring_);
  }

  int64_t best_merge_gap(Disk& disk) const {
    // The page cache reads whole pages anyway, and copying more than one costs more than another call.
    constexpr int64_t kPageCacheMergeGap = 4096;
    if (!direct_io_) return kPageCacheMergeGap;
    if (file_bytes_ < kMinMeasuredBytes) return kDefaultMergeGap;
    return merge_gap_for(disk.speed({file_->descriptor(), file_bytes_, geometry_.alignment}), geometry_.row_bytes);
  }

  std::unique_ptr<RowReader> make_reader(std::shared_ptr<Disk> disk) {
    return std::make_unique<RowReader>(std::move(disk), *file_, file_bytes_, geometry_, *counters_);
  }

  /// The completions of reads share it.
  std::shared_ptr<File> file_;
  int64_t file_bytes_;
  DiskOptions options_;
  DiskFinder find_disk_;
  const Disk* disk_ = nullptr;
  ReadGeometry geometry_;
  bool direct_io_ = false;
  bool uring_ = false;
  std::string fallback_reason_;
  std::atomic<int64_t> rows_read_ = 0;
  std::shared_ptr<DiskCounters> counters_;
  /// A forked child reads through a disk of its own.
  ProcessLocal<RowReader> reader_;
};

}  // namespace

std::unique_ptr<RowFile> open_file_source(File file, const FileLayout& layout, const DiskOptions& options,
                                          DiskFinder find_disk) {
  return std::make_unique<FileSource>(std::move(file), layout, options, std::move(find_disk));
}

}  // namespace featcache
