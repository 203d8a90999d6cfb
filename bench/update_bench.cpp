// Updates, and reads of updated rows, each beside bare RocksDB with the same options. See docs/performance.md.
#include <fcntl.h>
#include <fmt/core.h>
#include <rocksdb/db.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/completion.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "base/threads.h"
#include "common/command_line.h"
#include "common/scratch_folder.h"
#include "featcache/featcache.h"
#include "formats/npy.h"
#include "runtime/arrays.h"
#include "sampling/shuffle.h"
#include "storage/compact.h"
#include "storage/rocks/settings.h"

namespace featcache::tools {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<int64_t>;
/// Runs once, and returns rows per second.
using Contender = std::function<double()>;

constexpr int64_t kWidth = 128;
constexpr int64_t kRowBytes = kWidth * 4;

void check(const rocksdb::Status& status) {
  if (!status.ok()) fail<IoError>("{}", status.ToString());
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// RocksDB as featcache sets it up, with nothing on top.
class BareDatabase {
 public:
  BareDatabase(const fs::path& path, bool read_only) {
    rocksdb::Options options = rocks::database_options(*environment_);
    options.create_if_missing = true;
    check(rocks::open_database(options, path, read_only, db_));
  }

  void write(std::span<const int64_t> ids, const RowMap& rows) {
    rocksdb::WriteBatch batch(ids.size() * (kRowBytes + 16) + 64);
    for (int64_t i = 0; i < std::ssize(ids); ++i)
      check(batch.Put(rocks::Key(rocks::Key::kRow, ids[i]).slice(), {reinterpret_cast<char*>(rows[i]), kRowBytes}));
    check(db_->Write({}, &batch));
  }

  /// The ids ascend.
  void read(std::span<const int64_t> ids, std::byte* out) {
    constexpr size_t kKeysPerCall = 256;
    std::vector<rocks::Key> keys(kKeysPerCall);
    std::vector<rocksdb::Slice> slices(kKeysPerCall);
    for (size_t begin = 0; begin < ids.size(); begin += kKeysPerCall) {
      const size_t count = std::min(kKeysPerCall, ids.size() - begin);
      for (size_t i = 0; i < count; ++i) slices[i] = (keys[i] = {rocks::Key::kRow, uint64_t(ids[begin + i])}).slice();
      std::vector<rocksdb::PinnableSlice> values(count);
      std::vector<rocksdb::Status> statuses(count);
      db_->MultiGet({}, db_->DefaultColumnFamily(), count, slices.data(), values.data(), statuses.data(), true);
      for (size_t i = 0; i < count; ++i) {
        check(statuses[i]);
        std::memcpy(out + (begin + i) * kRowBytes, values[i].data(), kRowBytes);
      }
    }
  }

 private:
  std::unique_ptr<rocksdb::Env> environment_ = rocks::make_environment(nullptr);
  std::unique_ptr<rocksdb::DB> db_;
};

class UpdateBench {
 public:
  UpdateBench(int64_t rows, int64_t repeats) : rows_(rows), repeats_(repeats), order_(rows) {
    std::iota(order_.begin(), order_.end(), 0);
    shuffle(std::span(order_), 1);
    for (int64_t word = 0; word < values_.size() / 2; ++word) elements<uint64_t>(values_)[word] = mix(word);
    const File file = create_npy(table_, {rows, kWidth}, kFloat32);
    for (int64_t done = 0; done < rows; done += batch_)
      file.append(values_.data(), std::min(batch_, rows - done) * kRowBytes);
    file.sync();
  }

  void run() {
    for (const int64_t size : {int64_t{1}, int64_t{1024}, batch_}) compare_updates(std::min(size, batch_));
    const std::shared_ptr<Feature> plain = DiskFeature::open(table_);
    disk_.merge_gap_bytes = plain->stats().tiers[0].merge_gap_bytes;
    for (const int64_t percent : {0, 10, 100}) compare_reads(*plain, percent);
    fmt::print("{}", table_text(report_));
  }

 private:
  /// In turns, so that both meet the same noise.
  void compare(const std::string& work, const Contender& ours, const std::string& name, const Contender& baseline,
               int64_t times = 1) {
    std::vector<double> our_rates;
    std::vector<double> base_rates;
    std::vector<double> ratios;
    for (int64_t repeat = 0; repeat < times * repeats_; ++repeat) {
      if (repeat % 2 == 0) our_rates.push_back(ours());
      base_rates.push_back(baseline());
      if (repeat % 2 != 0) our_rates.push_back(ours());
      ratios.push_back(our_rates.back() / base_rates.back());
    }
    report_.push_back({work, count_text(static_cast<int64_t>(median(our_rates))), name,
                       count_text(static_cast<int64_t>(median(base_rates))), fmt::format("{:.2f}", median(ratios)),
                       fmt::format("{:.2f} to {:.2f}", std::ranges::min(ratios), std::ranges::max(ratios))});
  }

  /// Distinct ids among the first `among` of a random order.
  Ids draw(int64_t count, int64_t among) {
    Ids ids(order_.begin(), order_.begin() + among);
    shuffle(std::span(ids), ++draws_);
    ids.resize(std::min(count, among));
    return ids;
  }

  template <class Write>
  double write_rate(const Ids& ids, int64_t size, const Write& write) {
    const Stopwatch clock;
    for (int64_t at = 0; at < std::ssize(ids); at += size)
      write(std::span(ids).subspan(at, std::min(size, std::ssize(ids) - at)));
    return static_cast<double>(ids.size()) / clock.seconds();
  }

  void update(Feature& table, std::span<const int64_t> ids) const {
    table.update(array_at(Placement::cpu(), ids.data(), kInt64, {std::ssize(ids)}, {}, nullptr),
                 slice(values_, 0, std::ssize(ids)));
  }

  void compare_updates(int64_t size) {
    const Ids ids = draw(size == 1 ? rows_ / 10 : rows_, rows_);
    Ids sorted = ids;  // The baseline gets each batch sorted, for free.
    for (int64_t at = 0; at < std::ssize(ids); at += size)
      std::sort(sorted.begin() + at, sorted.begin() + std::min(at + size, std::ssize(ids)));
    compare(
        fmt::format("updates of {} row{}", count_text(size), size == 1 ? "" : "s"),
        [&] {
          const ScratchFolder folder;
          const auto table = DiskFeature::open(table_, {.merge_gap_bytes = 0, .updates = folder / "updates"});
          return write_rate(ids, size, [&](auto batch) { update(*table, batch); });
        },
        "WriteBatch",
        [&] {
          const ScratchFolder folder;
          BareDatabase bare(folder / "bare", false);
          return write_rate(sorted, size, [&](auto batch) { bare.write(batch, rows_of(values_)); });
        });
  }

  static void drop_from_page_cache(const fs::path& folder) {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder))
      posix_fadvise(File::open(entry.path()).descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  }

  template <class Read>
  double read_rate(const Ids& ids, const Read& read) {
    const Stopwatch clock;
    read(ids);
    return static_cast<double>(ids.size()) / clock.seconds();
  }

  Contender reading(Feature& table, int64_t among, const std::function<void()>& before = [] {}) {
    return [=, this, &table] {
      before();
      return read_rate(draw(batch_, among),
                       [&](const Ids& ids) { table.read_into(ids, slice(out_, 0, std::ssize(ids)).mutable_view()); });
    };
  }

  Contender reading(BareDatabase& bare, int threads, int64_t among, const std::function<void()>& before) {
    return [=, this, &bare, pool = std::make_shared<ThreadPool>(threads)] {
      before();
      Ids sorted = draw(batch_, among);
      std::ranges::sort(sorted);
      return read_rate(sorted, [&](std::span<const int64_t> ids) {
        await([&](Completion all_done) {
          const Completion done = joined(threads, std::move(all_done));
          for (size_t part = 0; part < static_cast<size_t>(threads); ++part) {
            const size_t begin = ids.size() * part / threads;
            const std::span<const int64_t> own = ids.subspan(begin, ids.size() * (part + 1) / threads - begin);
            pool->post([=, this, &bare] { done(error_of([&] { bare.read(own, rows_of(out_)[begin]); })); });
          }
        });
      });
    };
  }

  void compare_reads(Feature& plain, int64_t percent) {
    const ScratchFolder folder;
    const int64_t updated = rows_ * percent / 100;
    DiskOptions options = disk_;
    options.updates = folder / "updates";
    std::shared_ptr<Feature> table = DiskFeature::open(table_, options);
    write_rate(draw(updated, updated), batch_, [&](auto batch) { update(*table, batch); });
    table->close();
    options.read_only = true;
    table = DiskFeature::open(table_, options);

    const std::string title = fmt::format("{}% updated, ", percent);
    // More often, as the difference to be seen is smaller than the disk's noise.
    if (percent == 0) return compare(title + "any rows", reading(*table, rows_), "no folder", reading(plain, rows_), 9);
    const fs::path database = options.updates / "rocksdb";
    BareDatabase bare(database, true);
    for (const bool cold : {false, true}) {
      const std::function<void()> before = [=] {
        if (cold) drop_from_page_cache(database);
      };
      const char* state = cold ? ", cold" : ", warm";
      for (const int threads : {1, 16}) {
        compare(title + "those rows" + state, reading(*table, updated, before), fmt::format("MultiGet x {}", threads),
                reading(bare, threads, updated, before));
      }
      compare(title + "any rows" + state, reading(*table, rows_, before), "no folder", reading(plain, rows_));
    }
    const Stopwatch clock;
    compact(table_, options.updates, folder / "compacted.npy");
    report_.push_back({title + "compact", count_text(static_cast<int64_t>(rows_ / clock.seconds())), "", "", "", ""});
  }

  int64_t rows_;
  int64_t repeats_;
  /// About the input nodes of a batch of the standard workload.
  int64_t batch_ = rows_ / 16;
  Ids order_;
  uint64_t draws_ = 1;
  Array values_ = Array::empty({batch_, kWidth}, kFloat32);
  Array out_ = Array::copy_of(values_);
  ScratchFolder scratch_;
  fs::path table_ = scratch_ / "table.npy";
  DiskOptions disk_;
  std::vector<std::vector<std::string>> report_{{"work", "rows/s", "baseline", "rows/s", "ratio", "range"}};
};

}  // namespace
}  // namespace featcache::tools

int main(int argc, char** argv) {
  using namespace featcache::tools;
  int64_t rows = 1'000'000;
  int64_t repeats = 7;
  return Command::run("update_bench", "Times updates, and reads of updated rows, beside bare RocksDB.", argc, argv,
                      [&](Command& command) {
                        command.number("--rows", rows, 1000, "Of 512 bytes, in $TMPDIR or /var/tmp. Default: 1000000");
                        command.number("--repeats", repeats, 1, "Default: 7");
                        command.action([&] { UpdateBench(rows, repeats).run(); });
                      });
}
