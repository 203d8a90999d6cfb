#include "io/disk.h"

#include <algorithm>
#include <cassert>
#include <map>

#include "base/fail.h"
#include "base/thread_pool.h"
#include "io/disk_queue.h"

namespace featcache {
namespace {

/// A batch may be waiting for rows that were asked for in advance, so those must not starve.
constexpr int kMaxUrgentInARow = 8;

struct KnownDisks {
  struct Entry {
    std::weak_ptr<Disk> disk;
    std::shared_ptr<Disk::Measurement> measurement = std::make_shared<Disk::Measurement>();
  };

  Mutex mutex;
  /// By device, and by whether io_uring is used.
  std::map<std::pair<uint64_t, bool>, Entry> entries GUARDED_BY(mutex);
};

}  // namespace

std::shared_ptr<Disk> Disk::of(const File& file, bool uring) {
  KnownDisks& known = process_instance<KnownDisks>();
  const Lock lock(known.mutex);
  KnownDisks::Entry& entry = known.entries[{file.device(), uring}];
  if (std::shared_ptr<Disk> disk = entry.disk.lock()) return disk;
  if (uring) require_working_uring(file.descriptor());
  auto disk =
      make_process_bound<Disk>(uring ? make_uring_reader : make_pread_reader, affordable_queues(), entry.measurement);
  entry.disk = disk;
  return disk;
}

Disk::Disk(ReaderFactory make_reader, int most_queues, std::shared_ptr<Measurement> measurement)
    : make_reader_(std::move(make_reader)), most_queues_(most_queues), measurement_(std::move(measurement)) {
  const Lock lock(mutex_);
  queues_.reserve(most_queues);
  starved_.reserve(most_queues);
  start_queue();
}

Disk::~Disk() {
  std::vector<std::unique_ptr<DiskQueue>> queues;  // They end after the lock is released, as they may need it.
  const Lock lock(mutex_);
  assert(open_files_ == 0);
  queues.swap(queues_);
}

DiskSpeed Disk::speed(const MeasuredFile& file) {
  Measurement& kept = *measurement_;
  const Lock lock(kept.mutex);
  if (kept.speed) return *kept.speed;
  const DiskSpeed speed = measure_disk(make_reader_, file, most_queues_);
  // A failure may be this file's alone.
  if (speed.reads_per_second > 0 && speed.bytes_per_second > 0) {
    kept.speed = speed;
    kept.queues = speed.queues;
  }
  return speed;
}

void Disk::start_queue() { queues_.push_back(std::make_unique<DiskQueue>(*this, make_reader_())); }

bool Disk::wake_queue() {
  if (starved_.empty()) return false;
  starved_.back()->wake();
  starved_.pop_back();
  return true;
}

bool Disk::has_backlog() const { return !backlogs_[0].files.empty() || !backlogs_[1].files.empty(); }

void Disk::expect_file() {
  const Lock lock(mutex_);
  for (Backlog& backlog : backlogs_) backlog.files.reserve(open_files_ + 1);
  ++open_files_;
}

void Disk::add(DiskFile& file, std::shared_ptr<RowRequest> request, Priority priority) {
  const Lock lock(mutex_);
  Elevator& elevator = file.elevators[static_cast<int>(priority)];
  const bool was_empty = elevator.empty();
  elevator.add(std::move(request));
  if (was_empty) backlogs_[static_cast<int>(priority)].files.push_back(&file);
  wake_queue();
}

void Disk::close(DiskFile& file) noexcept {
  const std::exception_ptr error = error_of([&] { fail<IoError>("{} was closed", file.file.path().string()); });
  const Lock lock(mutex_);
  for (Elevator& elevator : file.elevators) elevator.fail_all(error);
  while (file.open_extents > 0 || !std::ranges::all_of(file.elevators, &Elevator::empty)) extent_settled_.wait(mutex_);
  --open_files_;
}

Priority Disk::choose_priority() {
  const auto& [urgent, ahead] = backlogs_;
  if (urgent_in_a_row_++ < kMaxUrgentInARow && !urgent.files.empty()) return Priority::kNow;
  urgent_in_a_row_ = 0;
  return ahead.files.empty() ? Priority::kNow : Priority::kAhead;
}

DiskFile* Disk::plan_next(DiskQueue& queue, Extent& extent) noexcept {
  const Lock lock(mutex_);
  std::erase(starved_, &queue);
  if (!has_backlog()) {
    starved_.push_back(&queue);
    return nullptr;
  }
  const auto priority = static_cast<int>(choose_priority());
  Backlog& backlog = backlogs_[priority];
  DiskFile* file = backlog.files[backlog.turn++ % backlog.files.size()];
  file->elevators[priority].plan_next(extent);
  if (file->elevators[priority].empty()) std::erase(backlog.files, file);
  ++file->open_extents;
  return file;
}

void Disk::settled(DiskFile& file) noexcept {
  const Lock lock(mutex_);
  if (--file.open_extents == 0) extent_settled_.notify_all();
}

void Disk::share_out() noexcept {
  const Lock lock(mutex_);
  if (!has_backlog() || wake_queue() || cannot_start_queues_) return;
  if (std::ssize(queues_) >= std::min<int>(measurement_->queues, most_queues_)) return;
  try {
    start_queue();
  } catch (...) {  // The queues that there are go on.
    cannot_start_queues_ = true;
    ++background_errors();
  }
}

}  // namespace featcache
