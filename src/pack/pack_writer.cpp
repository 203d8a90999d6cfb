// Packing takes three passes, and reads each wanted row of the table once:
//
//   count   samples every list, to find the hot rows and the size of the pack.
//   place   samples every list again, writes its places, and notes its cold rows in a scratch file.
//   copy    loads the cold rows, one *partition* of the table at a time, and hands them out to all the parts.
#include "pack/pack_writer.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <limits>

#include "base/checksum.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "base/text.h"
#include "base/threads.h"
#include "pack/ranked_ids.h"
#include "runtime/arrays.h"
#include "runtime/memory_account.h"

namespace featcache {
namespace {

/// The cold rows of one partition, on their way into memory.
class Partition {
 public:
  Partition(RowFile& table, std::vector<int64_t> ids)
      : rows_(Array::empty({std::ssize(ids), table.info().schema.row_bytes()}, kUInt8)) {
    const auto promise = std::make_shared<std::promise<void>>();
    loaded_ = promise->get_future();
    // The completion owns the memory, so a partition may be dropped at any time.
    table.read(std::move(ids), rows_of(rows_), Priority::kNow,
               [promise, rows = rows_](const std::exception_ptr& error) {
                 error ? promise->set_exception(error) : promise->set_value();
               });
  }

  /// Once.
  RowMap wait() {
    loaded_.get();
    return rows_of(rows_);
  }

 private:
  Array rows_;
  std::future<void> loaded_;
};

class PackWriter {
 public:
  PackWriter(Tier& top, const PackName& name, const IdLists& lists)
      : top_(top),
        table_(*top.table().host_source()->original_file()),
        row_bytes_(top.table().stored_row_bytes()),
        name_(name),
        lists_(lists),
        hot_{RankedIds(top.num_rows()), RankedIds(top.num_rows())},
        cold_(top.num_rows()) {}

  std::shared_ptr<const HotRows> write(PackOrigin origin, std::string_view remark) {
    index_.origin = origin;
    std::vector<UseCount> uses = count_uses();
    index_.hot_ids = choose_hot_ids(top_, uses);
    const size_t chosen = index_.hot_ids[0].size() + index_.hot_ids[1].size();
    auto hot_rows = std::make_shared<const HotRows>(top_, index_.hot_ids, /*copied_bytes=*/0);
    index_.crowded = hot_rows->addresses().size() < chosen - chosen / 16 ? 1 : 0;
    const int64_t bytes = divide_rows(std::move(uses));

    fmt::print(stderr, "featcache: packing {} into {}{}\n", bytes_text(static_cast<double>(bytes)), name_.text(),
               remark);
    name_.remove_files();
    PackFileWriter pack(name_, bytes);
    const File notes =
        File::scratch(name_.folders.front(), fmt::format("a scratch file in {}", name_.folders.front().string()));
    const int64_t end_of_parts = place_lists(pack, notes);
    copy_cold_rows(pack, notes);
    name_.remove_files();  // Another process may have packed meanwhile.
    pack.publish(index_, end_of_parts);
    return hot_rows;
  }

 private:
  /// The scratch file has, for each list and in it for each partition, the number of the list's cold rows there and
  /// then their positions in the partition.
  using Note = uint32_t;
  /// How far the copying of a list has come.
  struct ListCursor {
    /// Where its positions in the next partition are noted, and their number.
    int64_t next_note = 0;
    Note next_rows = 0;
    int64_t written_bytes = 0;
    RunningChecksum checksum;
  };

  std::vector<UseCount> count_uses() {
    std::vector<UseCount> uses(top_.num_rows());
    Progress progress;
    for (int64_t list = 0; list < lists_.count; ++list) {
      const Array ids = lists_.ids_of(list);
      for (const int64_t id : ids.values<int64_t>())
        uses[id] += uses[id] < std::numeric_limits<UseCount>::max() ? 1 : 0;
      index_.parts.push_back({.key = key_of(ids)});
      total_ids_ += ids.size();
      longest_list_ = std::max(longest_list_, ids.size());
      progress.show("packing 1/3", list + 1, lists_.count);
    }
    return uses;
  }

  /// Sorts the used rows into hot and cold ones. Returns about the size of the pack.
  int64_t divide_rows(std::vector<UseCount> uses) {
    for (size_t level = 0; level < kHotCaches; ++level) {
      for (const int64_t id : index_.hot_ids[level]) {
        hot_[level].append(id);
        uses[id] = 0;
      }
    }
    const int64_t hot_rows = hot_[0].size() + hot_[1].size();
    if (hot_rows + longest_list_ > std::numeric_limits<Place>::max())
      fail<ValueError>("cannot pack a batch of {} rows beside {} cached ones", longest_list_, hot_rows);
    int64_t cold_uses = 0;
    for (int64_t id = 0; id < std::ssize(uses); ++id) {
      if (uses[id] > 0) cold_.append(id);
      cold_uses += uses[id];
    }
    // Two partitions are in memory at once, which together take what four batches in flight would.
    const int64_t least_rows = ceil_div(int64_t{16} << 20, row_bytes_ + allowance::kBookkeepingPerRow);
    partition_rows_ = std::min<int64_t>(std::max(least_rows, 2 * longest_list_), std::numeric_limits<Note>::max());
    partitions_ = ceil_div(cold_.size(), partition_rows_);
    return cold_uses * row_bytes_ + total_ids_ * int64_t{sizeof(Place)} + hot_rows * int64_t{sizeof(int64_t)} +
           (lists_.count + 1) * (kPackPageBytes + int64_t{sizeof(PackPart)});
  }

  /// Returns where the last part ends.
  int64_t place_lists(const PackFileWriter& pack, const File& notes) {
    Progress progress;
    cursors_.resize(lists_.count);
    int64_t end_of_parts = 0;
    int64_t end_of_notes = 0;
    std::vector<Place> places;
    for (int64_t list = 0; list < lists_.count; ++list) {
      const Array ids = lists_.ids_of(list);
      PackPart& part = index_.parts[list];
      if (key_of(ids) != part.key) fail<ValueError>("cannot pack samples that differ each time they are drawn");
      const std::vector<Note> noted = place(ids.values<int64_t>(), part, places);
      const int64_t place_bytes = ids.size() * int64_t{sizeof(Place)};
      part.offset = end_of_parts;
      part.places_checksum = checksum_of(places.data(), place_bytes);
      pack.write(places.data(), place_bytes, part.offset + part.places_offset(row_bytes_));
      end_of_parts += part.bytes(row_bytes_);

      notes.write(noted.data(), std::ssize(noted) * int64_t{sizeof(Note)}, end_of_notes * int64_t{sizeof(Note)});
      cursors_[list].next_note = end_of_notes + 1;
      cursors_[list].next_rows = noted.front();
      end_of_notes += std::ssize(noted);
      progress.show("packing 2/3", list + 1, lists_.count);
    }
    return end_of_parts;
  }

  /// Fills in the places and the part's counts. Returns the list's notes, which end in a partition without rows.
  std::vector<Note> place(std::span<const int64_t> ids, PackPart& part, std::vector<Place>& places) const {
    places.resize(ids.size());
    std::vector<hwy::K64V64> cold;
    for (size_t position = 0; position < ids.size(); ++position) {
      const int64_t id = ids[position];
      if (cold_.contains(id)) {
        cold.push_back({.value = position, .key = static_cast<uint64_t>(cold_.rank(id))});
        continue;
      }
      const size_t level = hot_[0].contains(id) ? 0 : 1;
      places[position] = static_cast<Place>((level == 0 ? 0 : hot_[0].size()) + hot_[level].rank(id));
      ++part.hot_rows[level];
    }
    hwy::Sorter()(cold.data(), cold.size(), hwy::SortAscending());
    part.cold_rows = std::ssize(cold);

    std::vector<Note> notes;
    auto next_place = static_cast<Place>(hot_[0].size() + hot_[1].size());
    auto row = cold.begin();
    for (int64_t partition = 0; partition <= partitions_; ++partition) {
      const size_t count_at = notes.size();
      notes.push_back(0);
      for (; row != cold.end() && static_cast<int64_t>(row->key) < (partition + 1) * partition_rows_; ++row) {
        places[row->value] = next_place++;
        notes.push_back(static_cast<Note>(row->key - partition * partition_rows_));
        ++notes[count_at];
      }
    }
    return notes;
  }

  /// Starts to read the partition that begins at or after this id, and moves the id past it.
  Partition load_partition(int64_t& id) const {
    std::vector<int64_t> ids;
    for (const int64_t end = top_.num_rows(); id < end && std::ssize(ids) < partition_rows_; ++id) {
      if (cold_.contains(id)) ids.push_back(id);
    }
    return {table_, std::move(ids)};
  }

  void copy_cold_rows(const PackFileWriter& pack, const File& notes) {
    Progress progress;
    int64_t next_id = 0;
    Partition next = load_partition(next_id);
    for (int64_t partition = 0; partition < partitions_; ++partition) {
      if (interrupt_check != nullptr) interrupt_check();
      Partition current = std::exchange(next, load_partition(next_id));
      const RowMap rows = current.wait();
      parallel_for(lists_.count, 1, [&](int64_t list, int64_t /*end*/) { copy_share(list, rows, pack, notes); });
      progress.show("packing 3/3", partition + 1, partitions_);
    }
    for (int64_t list = 0; list < lists_.count; ++list)
      index_.parts[list].rows_checksum = cursors_[list].checksum.value();
  }

  /// Appends the list's rows in this partition to its part.
  void copy_share(int64_t list, const RowMap& partition, const PackFileWriter& pack, const File& notes) {
    // Small enough to stay in the CPU's cache until it is written.
    constexpr int64_t kBytesAtOnce = int64_t{512} << 10;
    ListCursor& cursor = cursors_[list];
    const int64_t count = cursor.next_rows;
    std::vector<Note> noted(count + 1);
    notes.read(noted.data(), std::ssize(noted) * int64_t{sizeof(Note)}, cursor.next_note * int64_t{sizeof(Note)});
    cursor.next_note += count + 1;
    cursor.next_rows = noted.back();

    const int64_t step = std::min(count, ceil_div(kBytesAtOnce, std::max<int64_t>(row_bytes_, 1)));
    const Array buffer = Array::empty({step * row_bytes_}, kUInt8);
    auto* gathered = elements<std::byte>(buffer);
    for (int64_t begin = 0; begin < count && row_bytes_ > 0; begin += step) {
      const int64_t rows = std::min(step, count - begin);
      for (int64_t i = 0; i < rows; ++i)
        std::memcpy(gathered + i * row_bytes_, partition[noted[begin + i]], row_bytes_);
      cursor.checksum.add(gathered, rows * row_bytes_);
      pack.write(gathered, rows * row_bytes_, index_.parts[list].offset + cursor.written_bytes);
      cursor.written_bytes += rows * row_bytes_;
    }
  }

  Tier& top_;
  RowFile& table_;
  int64_t row_bytes_;
  const PackName& name_;
  const IdLists& lists_;

  PackIndex index_;
  int64_t total_ids_ = 0;
  int64_t longest_list_ = 0;
  std::array<RankedIds, kHotCaches> hot_;
  /// Only those that some list wants. A partition is a run of `partition_rows_` of them.
  RankedIds cold_;
  int64_t partition_rows_ = 0;
  int64_t partitions_ = 0;
  std::vector<ListCursor> cursors_;
};

}  // namespace

std::shared_ptr<const HotRows> write_pack(Tier& top, const PackName& name, const IdLists& lists, PackOrigin origin,
                                          std::string_view remark) {
  for (const std::filesystem::path& folder : name.folders) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail<IoError>("cannot create the folder {}: {}", folder.string(), error.message());
  }
  return PackWriter(top, name, lists).write(origin, remark);
}

}  // namespace featcache
