// Random work on every stack of tiers, against a plain map from ids to versions. RC_PARAMS chooses other seeds and more
// runs, such as RC_PARAMS="seed=7 max_success=1000".
#include <rapidcheck.h>

#include <cerrno>
#include <deque>
#include <map>
#include <thread>

#include "base/completion.h"
#include "base/interrupt.h"
#include "runtime/arrays.h"
#include "support/versioned_rows.h"

namespace featcache::test::versioned {
namespace {

enum Action : uint8_t {
  kRead,
  kStartRead,
  kFinishRead,
  kLease,
  kRelease,
  kUpdate,
  kUpdateAsync,
  kFlush,
  kReopen,
  kFailedRead,
  kFailedWrite,
  kMisreportedWrite,
  kAnnounce,
  kFulfil,
  kWithdraw,
  kLoad,
  kInterruptedWait,
  kMoveFolder,
  kDeleteFolder,
  kReplaceFile,
  kRewriteFile,
  kFailedFlush,
  kSave,
  kRestore
};
/// An action, and the seed of its arguments.
using Step = std::pair<int, uint32_t>;

class Model {
 public:
  explicit Model(const std::string& layers)
      : stack_(layers, rows_at(ids_from(0, kRows), Ids(kRows, 0)), Stack::Access::kUpdatable) {}

  void take(Action action, uint64_t seed) {
    const Ids ids = random_ids(random_word(seed, 0) % 60, seed % 3 == 0 ? 20 : kRows, seed);
    Feature& tier = *tiers_[random_word(seed, 1) % tiers_.size()];
    const Placement where = random_word(seed, 2) % 2 == 0 ? Placement::cpu() : target();
    const Array placed = Array(ids).to(where);
    switch (action) {
      case kRead: RC_ASSERT(versions_in(tier.read(placed), ids) == current(ids)); break;
      case kStartRead: reads_.push_back({tier.read_async(placed), ids, current(ids)}); break;
      case kFinishRead: return finish_read();
      case kLease: leases_.push_back({tier.acquire(placed), ids, current(ids)}); break;
      case kRelease: return release();
      case kUpdate: return update(ids, [&](const Array& rows) { tier.update(placed, rows.to(where)); });
      case kUpdateAsync:
        return update(ids, [&](const Array& rows) { static_cast<void>(tier.update_async(placed, rows.to(where))); });
      case kAnnounce: return announce(tier, ids, placed);
      case kFulfil: return fulfil(seed);
      case kWithdraw: return withdraw(seed);
      case kLoad: return load(seed);
      case kInterruptedWait: return interrupt_wait(tier, ids, seed);
      case kMoveFolder: return move_folder(tier, ids);
      case kDeleteFolder: return delete_folder(tier, seed);
      case kReplaceFile: return replace_file(tier, ids);
      case kRewriteFile: return rewrite_file(tier);
      case kFlush: return tier.flush();
      case kFailedFlush: return flush_with_faults(tier, seed);
      case kSave: return save(tier);
      case kRestore: return restore(tier, seed);
      case kReopen: return reopen();
      case kFailedRead: return read_with_faults(tier, ids);
      case kFailedWrite:
      case kMisreportedWrite: return write_with_faults(tier, ids, action, seed);
    }
  }

  void finish() {
    while (!reads_.empty()) finish_read();
    while (!leases_.empty()) release();
    tiers_.back()->flush();
    const Ids all = ids_from(0, kRows);
    for (const auto& tier : tiers_) RC_ASSERT(versions_in(tier->read(all), all) == current(all));
  }

 private:
  template <class Result>
  struct Held {
    Result result;
    Ids ids;
    Ids versions;
  };

  Ids current(const Ids& ids) {
    Ids versions;
    for (const int64_t id : ids) versions.push_back(history_[id].empty() ? 0 : history_[id].back());
    return versions;
  }

  /// The map changes unless `write` throws.
  void update(const Ids& ids, const std::function<void(const Array&)>& write) {
    const Ids versions = ids_from(next_version_, std::ssize(ids));
    next_version_ += std::ssize(ids);
    write(rows_at(ids, versions));
    std::map<int64_t, int64_t> last;
    for (size_t i = 0; i < ids.size(); ++i) last[ids[i]] = versions[i];
    for (const auto& [id, version] : last) history_[id].push_back(version);
  }

  /// Updates that were issued after a read began may show in it.
  void finish_read() {
    if (reads_.empty()) return;
    const auto& [future, ids, oldest] = reads_.front();
    const Ids found = versions_in(future.wait(), ids);
    for (size_t i = 0; i < ids.size(); ++i)
      RC_ASSERT(found[i] == oldest[i] || (found[i] > oldest[i] && std::ranges::count(history_[ids[i]], found[i]) == 1));
    reads_.pop_front();
  }

  void release() {
    if (leases_.empty()) return;
    RC_ASSERT(versions_in(leases_.front().result.gather(), leases_.front().ids) == leases_.front().versions);
    leases_.pop_front();
  }

  /// With a few more, so that a scan pays.
  void announce(Feature& tier, const Ids& ids, const Array& placed) {
    announced_.push_back({&tier, tier.announce(placed), ids});
    for (size_t end = 3; end < std::min<size_t>(ids.size(), 12); end += 3) {
      const Ids few(&ids[end - 3], &ids[end]);
      announced_.push_back({&tier, tier.announce(few), few});
    }
  }

  void fulfil(uint64_t seed) {
    for (uint64_t count = seed % 5; count > 0 && !announced_.empty(); --count, announced_.pop_front()) {
      const auto& [tier, announcement, ids] = announced_.front();
      if ((seed / 5 + count) % 2 == 0) {
        reads_.push_back({tier->read_async(ids), ids, current(ids)});
      } else {
        leases_.push_back({tier->acquire(ids), ids, current(ids)});
      }
    }
  }

  void withdraw(uint64_t seed) {
    if (!announced_.empty()) announced_.erase(announced_.begin() + static_cast<int64_t>(seed % announced_.size()));
  }

  /// One of two loaders over the top tier gives a batch, or abandons its epoch. Some are packed.
  void load(uint64_t seed) {
    std::optional<Loader>& loader = loaders_[seed % 2];
    loader_reads_may_run_ = true;
    if (!loader) {
      const Graph graph = Graph::from_edges(random_ids(400, kRows, seed), random_ids(400, kRows, seed + 1), kRows);
      LoaderOptions options{.fanouts = {2}, .batch_size = 2, .seed = seed};
      if (seed % 5 == 0 && stack_.is_stored() && stack_.top()->num_rows() >= 0) options.packed = packs_ / "epochs";
      loader.emplace(graph, stack_.top(), ids_from(0, kRows), options);
    }
    const std::optional<Batch> batch = seed % 7 == 0 ? std::nullopt : loader->next();
    if (!batch) return loader->start_epoch();
    const Ids ids = ids_of(batch->input_nodes);
    leases_.push_back({batch->lease, ids, current(ids)});
  }

  void reopen() {
    loaders_ = {};
    announced_.clear();
    while (!reads_.empty()) finish_read();
    if (next_version_ % 2 == 0) tiers_.back()->close();  // Or they are just dropped.
    tiers_.clear();
    stack_.reopen();
    tiers_ = with_sibling(stack_);
  }

  /// So that a fault meets only the call that it is meant for.
  void settle(Feature& tier) {
    while (!reads_.empty()) finish_read();
    loaders_ = {};
    tier.flush();
  }

  void read_with_faults(Feature& tier, const Ids& ids) {
    settle(tier);
    stack_.control().fail_with(EIO);
    stack_.control().database().fail_reads = true;
    Ids found = current(ids);
    try {
      found = versions_in(tier.read(ids), ids);
    } catch (const IoError&) {
      RC_ASSERT(stack_.is_stored());
    }
    stack_.control().heal();
    stack_.control().database().fail_reads = false;
    RC_ASSERT(found == current(ids));
    if (std::exchange(loader_reads_may_run_, false)) outlast_failed_fetches();
  }

  /// Dropping a loader does not wait for its reads, so they may have met the fault too. A read that needs a row which
  /// one of them is fetching shares its error. Once each tier has been asked for every row, no such fetch is left.
  void outlast_failed_fetches() {
    const Ids all = ids_from(0, kRows);
    for (const auto& tier : tiers_) static_cast<void>(error_of([&] { return tier->read(all); }));
    for (const auto& tier : tiers_) RC_ASSERT(versions_in(tier->read(all), all) == current(all));
  }

  void write_with_faults(Feature& tier, const Ids& ids, Action fault, uint64_t seed) {
    settle(tier);
    FileFaults& faults = stack_.control().database();
    if (fault == kFailedWrite) faults.free_bytes = static_cast<int64_t>(seed % 8000);
    faults.misreport_writes = fault == kMisreportedWrite;
    try {
      update(ids, [&](const Array& rows) { tier.update(ids, rows); });
    } catch (const IoError&) {
      RC_ASSERT(stack_.is_stored());
    }
    faults.free_bytes = FileFaults::kEndless;
    faults.misreport_writes = false;
  }

  /// Under write-back, updates go on while the disk fails until one is refused. Nothing is lost, by them or by a flush.
  void flush_with_faults(Feature& tier, uint64_t seed) {
    if (!stack_.writes_back()) return;
    while (!reads_.empty()) finish_read();
    loaders_ = {};
    static_cast<void>(tier.read(Ids{0}));  // It waits for the updates that were left to the background.
    FileFaults& faults = stack_.control().database();
    std::optional<FileSizeLimit> limit;
    if (seed % 3 == 0) limit.emplace(random_word(seed, 3) % 20'000);
    if (seed % 3 == 1) faults.free_bytes = static_cast<int64_t>(random_word(seed, 3) % 20'000);
    faults.fail_syncs = seed % 3 == 2;
    try {
      for (int round = 0; round < 4; ++round) {
        const Ids ids = random_ids(60, kRows, seed + round);
        update(ids, [&](const Array& rows) { tier.update(ids, rows); });
      }
      tier.flush();
    } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): the rows are checked either way.
    }
    const Ids all = ids_from(0, kRows);
    const Ids found = versions_in(tier.read(all), all);
    limit.reset();
    faults.free_bytes = FileFaults::kEndless;
    faults.fail_syncs = false;
    RC_ASSERT(found == current(all));
  }

  void save(Feature& tier) {
    if (!stack_.is_stored()) return;
    save_checkpoint(tier, packs_ / std::to_string(saved_.size()));
    saved_.push_back(current(ids_from(0, kRows)));
  }

  void restore(Feature& tier, uint64_t seed) {
    if (saved_.empty()) return;
    while (!reads_.empty()) finish_read();  // They expect versions only to rise. The loaders go on.
    restore_checkpoint(tier, packs_ / std::to_string(seed % saved_.size()));
    for (int64_t id = 0; id < kRows; ++id) history_[id] = {saved_[seed % saved_.size()][id]};
  }

  /// The wait for an update is given up, and the update then succeeds or fails.
  void interrupt_wait(Feature& tier, const Ids& ids, uint64_t seed) {
    // Each takes 50 ms. It holds up a write to the log, which write-back does not make.
    if (!stack_.is_stored() || stack_.writes_back() || ids.empty() || seed % 3 != 0) return;
    settle(tier);
    update(ids, [&](const Array& rows) { tier.update(ids, rows); });  // It is a writer again after any fault.
    struct Interruption {};
    FileFaults& faults = stack_.control().database();
    const bool fails = seed % 2 == 0;
    const std::exception_ptr error = error_of([&] {
      update(ids, [&](const Array& rows) {
        faults.hold_writes = true;
        const Future<void> done = tier.update_async(ids, rows);
        interrupt_check = [] { throw Interruption(); };
        EXPECT_THROW(done.wait(), Interruption);
        interrupt_check = nullptr;
        if (fails) faults.free_bytes = 0;
        faults.hold_writes = false;
        tier.flush();
      });
    });
    faults.free_bytes = FileFaults::kEndless;
    RC_ASSERT(static_cast<bool>(error) == fails);
  }

  /// Another run makes a folder where this one was, and writes one row there.
  [[nodiscard]] std::shared_ptr<Feature> open_intruder() const {
    auto intruder = KvFeature::open(stack_.updates(), {Shape{kWords}, kInt64, MissingKeys::kZeros});
    intruder->update(Ids{0}, rows_at({0}, {-5}));
    return intruder;
  }

  void check_and_delete_intruder() const {
    const auto intruder = KvFeature::open(stack_.updates(), {.missing = MissingKeys::kZeros});
    const Array rows = intruder->read(ids_from(0, kRows));
    RC_ASSERT(versions_in(rows, {0}) == Ids{-5});
    RC_ASSERT(std::ranges::count(rows.values<int64_t>().subspan(kWords), 0) == (kRows - 1) * kWords);
    intruder->close();
    std::filesystem::remove_all(stack_.updates());
  }

  void move_folder(Feature& tier, const Ids& ids) {
    if (!stack_.is_stored()) return;
    settle(tier);
    std::filesystem::rename(stack_.updates(), packs_ / "moved");
    open_intruder()->close();
    update(ids, [&](const Array& rows) { tier.update(ids, rows); });
    tier.close();
    check_and_delete_intruder();
    std::filesystem::rename(packs_ / "moved", stack_.updates());
    reopen();
  }

  void delete_folder(Feature& tier, uint64_t seed) {
    if (!stack_.is_stored()) return;
    settle(tier);
    // A compaction in the background may add a file meanwhile.
    while (error_of([&] { std::filesystem::remove_all(stack_.updates()); })) std::this_thread::yield();
    if (seed % 2 == 0) open_intruder()->close();
    RC_ASSERT(raises<IoError>({"deleted"}, [&] { tier.update(Ids{0}, rows_at({0}, {1})); }));
    RC_ASSERT(raises<IoError>({"deleted"}, [&] { tier.flush(); }));
    const Ids all = ids_from(0, kRows);
    RC_ASSERT(versions_in(tier.read(all), all) == current(all));
    drop_tiers();
    if (seed % 2 == 0) check_and_delete_intruder();
    start_afresh();
  }

  [[nodiscard]] bool has_file() const { return stack_.is_stored() && stack_.top()->num_rows() >= 0; }

  /// Another table is renamed over the file, and then a copy of the first.
  void replace_file(Feature& tier, const Ids& ids) {
    if (!has_file()) return;
    write_file(packs_ / "copy.npy", read_file(stack_.file()));
    std::filesystem::rename(packs_.save(make_table({kRows, kWords}, kInt64)), stack_.file());
    RC_ASSERT(versions_in(tier.read(ids), ids) == current(ids));
    std::filesystem::rename(packs_ / "copy.npy", stack_.file());
    reopen();
  }

  void rewrite_file(Feature& tier) {
    if (!has_file()) return;
    settle(tier);
    const std::string original = read_file(stack_.file());
    write_file(stack_.file(), read_file(packs_.save(make_table({kRows, kWords}, kInt64))));
    RC_ASSERT(raises<IoError>({"has changed"}, [&] { return tier.read(Ids{0}); }));
    RC_ASSERT(raises<IoError>({"has changed"}, [&] { tier.update(Ids{0}, rows_at({0}, {1})); }));
    static_cast<void>(error_of([&] { tier.close(); }));  // It throws if any row was updated.
    write_file(stack_.file(), original);
    reopen();
  }

  void drop_tiers() {
    announced_.clear();
    while (!leases_.empty()) release();
    tiers_.clear();
    stack_.take_top();
  }

  void start_afresh() {
    stack_.discard();
    history_.clear();
    stack_.reopen();
    tiers_ = with_sibling(stack_);
  }

  Stack stack_;
  std::vector<std::shared_ptr<Feature>> tiers_ = with_sibling(stack_);
  TempFolder packs_;
  std::map<int64_t, Ids> history_;
  /// The versions in each checkpoint.
  std::vector<Ids> saved_;
  int64_t next_version_ = 1;
  std::deque<Held<Future<Array>>> reads_;
  std::deque<Held<RowLease>> leases_;
  std::deque<std::tuple<Feature*, Announcement, Ids>> announced_;
  std::array<std::optional<Loader>, 2> loaders_;
  bool loader_reads_may_run_ = false;
};

class RandomWork : public testing::TestWithParam<std::string> {};

TEST_P(RandomWork, MatchesAPlainMap) {
  setenv("RC_PARAMS", target().on_device() ? "seed=1 max_success=5" : "seed=1 max_success=20", 0);
  const auto action = rc::gen::weightedElement<int>({{6, kRead},        {4, kStartRead},    {3, kFinishRead},
                                                     {4, kLease},       {3, kRelease},      {4, kUpdate},
                                                     {4, kUpdateAsync}, {4, kAnnounce},     {4, kFulfil},
                                                     {1, kWithdraw},    {4, kLoad},         {1, kInterruptedWait},
                                                     {1, kMoveFolder},  {1, kDeleteFolder}, {1, kReplaceFile},
                                                     {1, kRewriteFile}, {1, kFlush},        {1, kReopen},
                                                     {1, kFailedRead},  {1, kFailedWrite},  {1, kMisreportedWrite},
                                                     {2, kFailedFlush}, {1, kSave},         {1, kRestore}});
  const auto step = rc::gen::pair(action, rc::gen::noShrink(rc::gen::arbitrary<uint32_t>()));
  EXPECT_TRUE(rc::check([&] {
    const std::vector<Step> steps = *rc::gen::resize(100, rc::gen::container<std::vector<Step>>(step));
    Model model(GetParam());
    // RapidCheck reports on a second run, which a fault that depends on timing may well pass.
    try {
      for (const auto& [kind, seed] : steps) model.take(static_cast<Action>(kind), seed);
      model.finish();
    } catch (const rc::detail::CaseResult& failure) {
      ADD_FAILURE() << failure.description;
      throw;
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
      throw;
    }
  }));
}

INSTANTIATE_TEST_SUITE_P(Stacks, RandomWork, testing::ValuesIn(with_write_back(updatable_stacks())), stack_name);

}  // namespace
}  // namespace featcache::test::versioned
