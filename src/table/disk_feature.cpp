#include "table/disk_feature.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/npy.h"
#include "io/disk_speed.h"
#include "io/row_reader.h"
#include "runtime/arrays.h"
#include "storage/update_folder.h"
#include "table/close_at_exit.h"
#include "table/host_tier.h"

namespace featcache {
namespace {

TableShape table_of(const NpyHeader& header, const DiskOptions& options) {
  TableShape table{header.shape[0], row_shape_of(header.shape), header.dtype};
  if (options.read_only) {
    table.read_only_reason = "it was opened read-only";
  } else if (options.updates.empty()) {
    table.read_only_reason = "its .npy file is never written, and it was opened without a folder for updates";
  }
  return table;
}

class NpyFeature final : private UpdateTarget, public HostTier {
 public:
  NpyFeature(File file, const NpyHeader& header, const DiskOptions& options, ReaderWrapper wrap,
             std::unique_ptr<UpdateFolder> folder)
      : HostTier(table_of(header, options), Placement(Placement::Kind::kDisk), *this),
        folder_(std::move(folder)),
        file_(std::move(file)),
        file_bytes_(header.data_end),
        wrap_(std::move(wrap)) {
    const std::optional<int64_t> alignment = options.direct_io ? file_.try_direct_io() : std::nullopt;
    direct_io_ = alignment.has_value();
    if (options.direct_io && !direct_io_) note_fallback(kNoDirectIo);
    std::unique_ptr<Reader> reader = choose_reader(options.io_backend);

    geometry_ = {.data_offset = header.data_offset, .row_bytes = row_bytes(), .alignment = alignment.value_or(1)};
    // A small file needs little staging memory.
    geometry_.max_read_bytes =
        std::min(kMaxReadBytes, round_up(file_bytes_, geometry_.alignment) + 2 * geometry_.alignment);
    if (options.merge_gap_bytes) {
      geometry_.merge_gap_bytes = *options.merge_gap_bytes;
    } else if (!direct_io_) {
      geometry_.merge_gap_bytes = kPageCacheMergeGap;
    } else if (file_bytes_ < kMinMeasuredBytes) {
      geometry_.merge_gap_bytes = kDefaultMergeGap;
    } else {
      geometry_.merge_gap_bytes = merge_gap_for(measure_disk(*reader, file_bytes_, geometry_.alignment), row_bytes());
    }
    rows_.get([&] { return start(std::move(reader)); });
  }

  void fetch(const Array& ids, const RowMap& out, Completion done) override {
    read_rows(ids, out, std::move(done), Need::kNow);
  }
  void fetch_ahead(const Array& ids, const RowMap& out, Completion done) override {
    read_rows(ids, out, std::move(done), Need::kLater);
  }

  void read_rows(const Array& ids, const RowMap& out, Completion done, Need need) {
    RowReader& rows = rows_.get([this] { return start(make_reader()); });
    rows_read_ += ids.size();
    if (!folder_ || folder_->num_rows() == 0) return rows.read(ids.values<int64_t>(), out, std::move(done), need);

    // Rows from the file are listed from the front, and updated ones from the back.
    const int64_t count = ids.size();
    const Array id_list = Array::empty({count}, kInt64);
    const Array target_list = make_records<std::byte*>(count);
    const std::span<int64_t> listed(elements<int64_t>(id_list), count);
    auto** targets = elements<std::byte*>(target_list);
    int64_t original = 0;
    for (int64_t i = 0, updated = count; i < count; ++i) {
      const int64_t id = elements<int64_t>(ids)[i];
      const int64_t at = folder_->holds(id) ? --updated : original++;
      listed[at] = id;
      targets[at] = out[i];
    }
    const Completion part_done = joined(2, [target_list, done = std::move(done)](const auto& error) { done(error); });
    rows.read(listed.first(original), RowMap::listed(targets), part_done, need);
    const std::exception_ptr error = error_of(
        [&] { folder_->reader().read(listed.subspan(original), RowMap::listed(targets + original), part_done); });
    if (error) part_done(error);
  }

  [[nodiscard]] bool is_best_fetched_alone(int64_t id) const override { return folder_ && folder_->holds(id); }

  /// The page cache reads ahead by itself.
  [[nodiscard]] int64_t merge_gap_bytes() const override { return direct_io_ ? geometry_.merge_gap_bytes : 0; }

  [[nodiscard]] Stats stats() const override {
    return {{{.name = "disk",
              .placement = placement(),
              .hits = rows_read_,
              .capacity_rows = num_rows(),
              .capacity_bytes = num_rows() * row_bytes(),
              .updated_rows = folder_ ? folder_->num_rows() : 0,
              .key_lookups = folder_ ? folder_->reader().lookups() : 0,
              .disk_reads = counters_.reads,
              .disk_bytes = counters_.bytes,
              .merge_gap_bytes = geometry_.merge_gap_bytes,
              .io_backend = uring_ ? "io_uring" : "pread",
              .direct_io = direct_io_,
              .io_fallback_reason = fallback_reason_}}};
  }

 private:
  /// The page cache reads whole pages anyway, and copying more than one costs more than another call.
  static constexpr int64_t kPageCacheMergeGap = 4096;

  void require_own_process() const override {
    if (folder_) mark_.require_own("DiskFeature with updates");
  }

  void write(Update& update) override { folder_->write(update); }

  void sync() override {
    if (folder_) folder_->database().sync();
  }

  void release_files() override {
    if (folder_) folder_->database().close();
  }

  void note_fallback(std::string_view reason) {
    fallback_reason_ += fmt::format("{}{}", fallback_reason_.empty() ? "" : "; ", reason);
  }

  [[nodiscard]] std::unique_ptr<Reader> make_reader() const {
    return uring_ ? make_uring_reader(file_.descriptor(), kReadDepth) : make_pread_reader(file_.descriptor());
  }

  std::unique_ptr<Reader> choose_reader(IoBackend backend) {
    uring_ = backend != IoBackend::kPread;
    try {
      return make_reader();
    } catch (const IoError& error) {
      if (backend != IoBackend::kAuto) fail<IoError>("cannot read {}: {}", file_.path().string(), error.what());
      note_fallback(error.what());
    }
    uring_ = false;
    return make_reader();
  }

  std::unique_ptr<RowReader> start(std::unique_ptr<Reader> reader) {
    if (wrap_) reader = wrap_(std::move(reader));
    return std::make_unique<RowReader>(file_, file_bytes_, geometry_, std::move(reader), counters_);
  }

  ProcessMark mark_;
  std::unique_ptr<UpdateFolder> folder_;
  File file_;
  int64_t file_bytes_;
  ReaderWrapper wrap_;
  ReadGeometry geometry_;
  bool direct_io_ = false;
  bool uring_ = false;
  std::string fallback_reason_;
  std::atomic<int64_t> rows_read_ = 0;
  DiskCounters counters_;
  /// A forked child starts a thread and a ring of its own.
  ProcessLocal<RowReader> rows_;
};

}  // namespace

std::shared_ptr<Feature> open_disk_feature(const std::filesystem::path& path, const DiskOptions& options,
                                           const ReaderWrapper& wrap,
                                           const std::shared_ptr<rocksdb::FileSystem>& files) {
  if (const int64_t gap = options.merge_gap_bytes.value_or(0); gap < 0) {
    fail<ValueError>("the merge gap is {} bytes, but must not be negative", gap);
  }
  File file = File::open(path);
  const NpyHeader header = read_table_header(file);
  if (options.updates.empty())
    return make_tier<NpyFeature>(IfInherited::kDestroy, std::move(file), header, options, wrap, nullptr);
  auto folder = std::make_unique<UpdateFolder>(file, header, options.updates, options.read_only, files);
  std::shared_ptr<Feature> feature =
      make_tier<NpyFeature>(IfInherited::kAbandon, std::move(file), header, options, wrap, std::move(folder));
  close_at_exit(feature, options.read_only);
  return feature;
}

std::shared_ptr<Feature> DiskFeature::open(const std::filesystem::path& file, const DiskOptions& options) {
  return open_disk_feature(file, options, {}, nullptr);
}

}  // namespace featcache
