#include "storage/update_overlay.h"

namespace featcache {
namespace {

SourceInfo with_updates(SourceInfo info, const rocks::Database& database, bool read_only) {
  info.schema.read_only_reason = read_only ? kOpenedReadOnly : "";
  info.folder = std::filesystem::absolute(database.name());
  info.bound_to_process = "DiskFeature with updates";
  return info;
}

class UpdateOverlay final : public DatabaseSource {
 public:
  UpdateOverlay(std::unique_ptr<HostSource> original, std::unique_ptr<UpdateFolder> folder, bool read_only)
      : DatabaseSource(with_updates(original->info(), folder->database(), read_only)),
        folder_(std::move(folder)),
        original_(std::move(original)) {}

  void read(const Array& ids, const RowMap& out, Priority priority, Completion done) override {
    if (folder_->num_rows() == 0) return original_->read(ids, out, priority, std::move(done));

    // Original rows are listed from the front, and updated ones from the back.
    const int64_t count = ids.size();
    const Array id_list = Array::empty({count}, kInt64);
    const Array target_list = make_records<std::byte*>(count);
    const std::span<int64_t> listed(elements<int64_t>(id_list), count);
    auto** targets = elements<std::byte*>(target_list);
    int64_t originals = 0;
    for (int64_t i = 0, updated = count; i < count; ++i) {
      const int64_t id = elements<int64_t>(ids)[i];
      const int64_t at = folder_->holds(id) ? --updated : originals++;
      listed[at] = id;
      targets[at] = out[i];
    }
    const Completion part_done = joined(2, [target_list, done = std::move(done)](const auto& error) { done(error); });
    original_->read(slice(id_list, 0, originals), RowMap::listed(targets), priority, part_done);
    updated_rows_read_ += count - originals;
    const std::exception_ptr error =
        error_of([&] { folder_->read(listed.subspan(originals), RowMap::listed(targets + originals), part_done); });
    if (error) part_done(error);
  }

  void write(Update& update) override { folder_->write(update); }
  void sync() override {
    folder_->database().sync();
    require_intact();  // The folder would not open with the file as it is now.
  }
  void require_intact() const override { original_->require_intact(); }
  [[nodiscard]] rocks::Database& database() override { return folder_->database(); }
  [[nodiscard]] bool is_stored(int64_t id) const override { return folder_->holds(id); }
  void note_stored(int64_t id) override { folder_->note_stored(id); }
  void note_replaced() override { folder_->note_replaced(); }
  void release_files() override {
    folder_->database().close();
    if (info().schema.updatable() && folder_->num_rows() > 0) require_intact();
  }

  [[nodiscard]] int64_t merge_gap_bytes() const override { return original_->merge_gap_bytes(); }
  [[nodiscard]] int64_t scan_lanes() const override { return original_->scan_lanes(); }
  [[nodiscard]] bool is_best_read_alone(int64_t id) const override {
    return folder_->holds(id) || original_->is_best_read_alone(id);
  }

  [[nodiscard]] RowFile* original_file() override { return original_->original_file(); }
  [[nodiscard]] bool has_updated_rows() const override { return folder_->num_rows() > 0 || folder_->has_lost_rows(); }
  [[nodiscard]] bool is_updated(int64_t id) const override { return folder_->has_held(id); }

  [[nodiscard]] TierStats stats() const override {
    TierStats stats = original_->stats();
    stats.hits += updated_rows_read_;
    stats.updated_rows = folder_->num_rows();
    stats.key_lookups += folder_->lookups();
    return stats;
  }

 private:
  std::unique_ptr<UpdateFolder> folder_;
  std::unique_ptr<HostSource> original_;
  std::atomic<int64_t> updated_rows_read_ = 0;
};

}  // namespace

std::unique_ptr<DatabaseSource> overlay_updates(std::unique_ptr<HostSource> original,
                                                std::unique_ptr<UpdateFolder> folder, bool read_only) {
  return std::make_unique<UpdateOverlay>(std::move(original), std::move(folder), read_only);
}

}  // namespace featcache
