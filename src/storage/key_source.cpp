#include "storage/key_source.h"

#include "base/fail.h"
#include "storage/rocks/key_reader.h"

namespace featcache {
namespace {

SourceInfo info_of(const rocks::Database& database, const KvOptions& options) {
  const rocks::Description& rows = database.description();
  return {.schema = {Feature::kNoRowCount, {rows.row_shape, rows.dtype}, options.read_only ? kOpenedReadOnly : ""},
          .placement = Placement(Placement::Kind::kDisk),
          .folder = std::filesystem::absolute(database.name()),
          .bound_to_process = "KvFeature"};
}

class KeySource final : public HostSource {
 public:
  KeySource(std::unique_ptr<rocks::Database> database, const KvOptions& options)
      : HostSource(info_of(*database, options)),
        missing_(options.missing),
        database_(std::move(database)),
        reader_(*database_, [this](uint64_t key) { on_missing(key); }) {}

  void read(const Array& ids, const RowMap& out, Priority /*priority*/, Completion done) override {
    rows_read_ += ids.size();
    reader_.read(ids.values<int64_t>(), out, std::move(done));
  }

  [[nodiscard]] bool is_best_read_alone(int64_t /*id*/) const override { return true; }

  [[nodiscard]] std::filesystem::path find_folder() const override { return database_->find_folder(); }
  [[nodiscard]] uint64_t stored_updates() const override { return database_->num_updates(); }

  [[nodiscard]] TierStats stats() const override {
    TierStats stats;
    stats.name = "kv";
    stats.placement = info().placement;
    stats.hits = rows_read_;
    stats.key_lookups = reader_.lookups();
    return stats;
  }

 private:
  void on_missing(uint64_t key) const {
    if (missing_ == MissingKeys::kZeros) return;
    const auto as_signed = static_cast<int64_t>(key);
    fail<IndexError>("key {}{} is not in {}", key, as_signed < 0 ? fmt::format(" ({} as int64)", as_signed) : "",
                     database_->name());
  }

  void write(Update& update) override { database_->write(update, nullptr); }
  void sync() override { database_->sync(); }
  void release_files() override { database_->close(); }

  MissingKeys missing_;
  std::unique_ptr<rocks::Database> database_;
  std::atomic<int64_t> rows_read_ = 0;
  rocks::KeyReader reader_;
};

void check_description(const rocks::Description& found, const std::filesystem::path& folder, const KvOptions& options) {
  if (found.file) fail<ValueError>("{} holds the updates of a .npy file, and not a KvFeature", folder.string());
  const Shape row_shape = options.row_shape.value_or(found.row_shape);
  if (const DType dtype = options.dtype.value_or(found.dtype); row_shape != found.row_shape || dtype != found.dtype) {
    fail<ValueError>("{} has rows of {} {}, not {} {}", folder.string(), shape_text(found.row_shape),
                     found.dtype.name(), shape_text(row_shape), dtype.name());
  }
}

}  // namespace

std::unique_ptr<HostSource> open_key_source(const std::filesystem::path& folder, const KvOptions& options,
                                            const std::shared_ptr<rocksdb::FileSystem>& files) {
  if (folder.empty()) fail<ValueError>("the KvFeature's path is empty");
  rocks::DatabaseOptions database{
      .folder = folder,
      .read_only = options.read_only,
      .check = [&](const rocks::Description& found) { check_description(found, folder, options); },
      .files = files};
  if (options.row_shape && options.dtype) {
    static_cast<void>(byte_size(*options.row_shape, *options.dtype));
    database.if_new = {*options.row_shape, *options.dtype};
  } else if (!options.read_only && !rocks::Folder::exists(folder)) {
    fail<ValueError>("there is no KvFeature at {}; give a row shape and a dtype to create one", folder.string());
  }
  return std::make_unique<KeySource>(std::make_unique<rocks::Database>(database), options);
}

}  // namespace featcache
