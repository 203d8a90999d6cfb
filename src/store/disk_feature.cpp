#include "store/disk_feature.h"

#include <algorithm>

#include "core/fail.h"
#include "io/disk_speed.h"
#include "io/npy.h"
#include "io/row_reader.h"
#include "store/host_tier.h"

namespace featcache {
namespace {

class NpyFeature final : public HostTier {
 public:
  NpyFeature(File file, const NpyHeader& header, const DiskOptions& options, ReaderWrapper wrap)
      : HostTier(TableShape::of(header.shape, header.dtype, file.path().string()), Placement(Placement::Kind::kDisk)),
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
      geometry_.merge_gap_bytes = merge_gap_for(measure_disk(*reader, file_bytes_, geometry_.alignment));
    }
    rows_.get([&] { return start(std::move(reader)); });
  }

  void fetch(const Array& ids, const RowMap& out, Completion done) override {
    RowReader& rows = rows_.get([this] { return start(make_reader()); });
    rows_read_ += ids.size();
    rows.read(ids.values<int64_t>(), out, std::move(done));
  }

  [[nodiscard]] Stats stats() const override {
    return {{{.name = "disk",
              .placement = placement(),
              .hits = rows_read_,
              .capacity_rows = num_rows(),
              .capacity_bytes = num_rows() * row_bytes(),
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
                                           const ReaderWrapper& wrap) {
  if (const int64_t gap = options.merge_gap_bytes.value_or(0); gap < 0) {
    fail<ValueError>("the merge gap is {} bytes, but must not be negative", gap);
  }
  File file = File::open(path);
  const NpyHeader header = read_npy_header(file);
  if (!header.is_native()) {
    fail<ValueError>("{} is {}, so its rows cannot be served as they lie; convert it with `featcache import`",
                     path.string(), header.fortran_order ? "in Fortran order" : "big-endian");
  }
  return std::make_shared<NpyFeature>(std::move(file), header, options, wrap);
}

std::shared_ptr<Feature> DiskFeature::open(const std::filesystem::path& file, const DiskOptions& options) {
  return open_disk_feature(file, options, {});
}

}  // namespace featcache
