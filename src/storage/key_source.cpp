#include "storage/key_source.h"

#include <cmath>

#include "base/fail.h"
#include "runtime/float_arrays.h"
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

class KeySource final : public DatabaseSource {
 public:
  KeySource(std::unique_ptr<rocks::Database> database, const KvOptions& options)
      : DatabaseSource(info_of(*database, options)),
        missing_(options.missing),
        seed_(options.seed),
        width_(info().schema.format.width()),
        scale_(options.scale.value_or(1 / std::sqrt(static_cast<double>(width_)))),
        database_(std::move(database)),
        reader_(*database_) {}

  void read(const Array& ids, const RowMap& out, Priority /*priority*/, Completion done) override {
    rows_read_ += ids.size();
    reader_.read(ids.values<int64_t>(), out, std::bind_front(&KeySource::fill_missing, this), std::move(done));
  }

  [[nodiscard]] bool is_best_read_alone(int64_t /*id*/) const override { return true; }

  [[nodiscard]] rocks::Database& database() override { return *database_; }

  [[nodiscard]] TierStats stats() const override {
    TierStats stats;
    stats.name = "kv";
    stats.placement = info().placement;
    stats.hits = rows_read_;
    stats.key_lookups = reader_.lookups();
    return stats;
  }

 private:
  /// Runs must agree on a key's first value, so this is as good as a stored format.
  void fill_at_random(uint64_t key, std::byte* row) const {
    const FloatTable elements{row, 0, float_type(info().schema.format.dtype, "the rows")};
    const uint64_t sequence = random_word(mix(seed_), key);
    for (int64_t column = 0; column < width_; ++column) {
      const double from_0_to_2 = static_cast<double>(random_word(sequence, column) >> 11) * 0x1p-52;
      elements.store(0, column, (from_0_to_2 - 1) * scale_);
    }
  }

  void fill_missing(uint64_t key, std::byte* row) const {
    if (missing_ == MissingKeys::kRandom) return fill_at_random(key, row);
    if (missing_ == MissingKeys::kZeros) {
      std::fill_n(row, database_->row_bytes(), std::byte{0});
      return;
    }
    const auto as_signed = static_cast<int64_t>(key);
    fail<IndexError>("key {}{} is not in {}", key, as_signed < 0 ? fmt::format(" ({} as int64)", as_signed) : "",
                     database_->name());
  }

  void write(Update& update) override { database_->write(rocks::changes_of(update), update.size()); }
  void sync() override { database_->sync(); }
  void release_files() override { database_->close(); }

  MissingKeys missing_;
  uint64_t seed_;
  int64_t width_;
  double scale_;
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

/// The dtype is the table's, if that is known yet.
void check_initializer(const KvOptions& options, std::optional<DType> dtype) {
  if (options.missing != MissingKeys::kRandom) {
    if (options.seed != 0 || options.scale) fail<ValueError>("a seed and a scale are only for random missing keys");
    return;
  }
  if (const double scale = options.scale.value_or(1); !is_weight(scale))
    fail<ValueError>("the scale is {}, but must be finite and not negative", scale);
  if (dtype) float_type(*dtype, "rows that start at random");
}

}  // namespace

std::unique_ptr<DatabaseSource> open_key_source(const std::filesystem::path& folder, const KvOptions& options,
                                                const std::shared_ptr<rocksdb::FileSystem>& files) {
  if (folder.empty()) fail<ValueError>("the KvFeature's path is empty");
  check_initializer(options, options.dtype);
  rocks::DatabaseOptions database{.folder = folder,
                                  .read_only = options.read_only,
                                  .check =
                                      [&](const rocks::Description& found) {
                                        check_description(found, folder, options);
                                        check_initializer(options, found.dtype);
                                      },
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
