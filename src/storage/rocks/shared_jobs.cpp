#include "storage/rocks/shared_jobs.h"

#include <algorithm>
#include <list>

#include "base/thread_pool.h"

namespace featcache::rocks {
namespace {

constexpr int kFlushThreads = 2;
constexpr int kCompactionThreads = 4;

struct Job {
  void (*run)(void*);
  void* argument;
  void* tag;
  /// Frees the argument of a job that never runs. It may be null.
  void (*discard)(void*);
  const rocksdb::Env* scheduled_by;
};

/// A database that closes takes its jobs back, so as not to wait behind those of others.
class JobQueue {
 public:
  explicit JobQueue(int threads) : threads_(threads) {}

  void add(const Job& job) {
    std::list<Job> entry{job};
    const Lock lock(mutex_);
    threads_.post([this] { run_first(); });
    jobs_.splice(jobs_.end(), entry);
  }

  /// Returns how many had not started.
  int take_back(const void* tag) {
    std::list<Job> taken;
    {
      const Lock lock(mutex_);
      for (auto next = jobs_.begin(); next != jobs_.end();) {
        if (const auto job = next++; job->tag == tag) taken.splice(taken.end(), jobs_, job);
      }
    }
    for (const Job& job : taken) {
      if (job.discard != nullptr) job.discard(job.argument);
    }
    return static_cast<int>(taken.size());
  }

  void wait_for_running_jobs(const rocksdb::Env* scheduled_by) {
    const Lock lock(mutex_);
    while (std::ranges::count(running_, scheduled_by, &Job::scheduled_by) > 0) job_ended_.wait(mutex_);
  }

 private:
  /// RocksDB is not exception-safe: after a job that threw, its writers and `Close` would wait for that job for ever.
  /// So that ends the process, as it does on RocksDB's own threads. The log has every update.
  void run_first() noexcept {
    const Lock lock(mutex_);
    if (jobs_.empty()) return;
    const auto job = jobs_.begin();
    running_.splice(running_.end(), jobs_, job);
    {
      const Unlock unlock(mutex_);
      job->run(job->argument);
    }
    running_.erase(job);
    job_ended_.notify_all();
  }

  Mutex mutex_;
  Condition job_ended_;
  std::list<Job> jobs_ GUARDED_BY(mutex_);
  std::list<Job> running_ GUARDED_BY(mutex_);
  ThreadPool threads_;
};

/// Flushes have threads of their own, as a writer may be waiting for one while compactions take minutes.
struct JobQueues {
  JobQueue flushes{kFlushThreads};
  JobQueue compactions{kCompactionThreads};
};

class SharedThreads final : public rocksdb::EnvWrapper {
 public:
  explicit SharedThreads(std::unique_ptr<Env> inner) : EnvWrapper(std::move(inner)) {}
  /// A job tells its database that it is done a little before it returns, and until then it uses RocksDB's static
  /// objects. Without this wait, a process that exits right after closing could destroy those under it.
  ~SharedThreads() override {
    queues_.flushes.wait_for_running_jobs(this);
    queues_.compactions.wait_for_running_jobs(this);
  }

  void Schedule(void (*function)(void*), void* argument, Priority priority, void* tag,
                void (*unschedule)(void*)) override {
    queue_for(priority).add({function, argument, tag, unschedule, this});
  }
  int UnSchedule(void* tag, Priority priority) override {
    return GetBackgroundThreads(priority) > 0 ? queue_for(priority).take_back(tag) : 0;
  }
  int GetBackgroundThreads(Priority priority) override {
    if (priority == HIGH) return kFlushThreads;
    return priority == LOW ? kCompactionThreads : 0;
  }
  void SetBackgroundThreads(int /*count*/, Priority /*priority*/) override {}
  void IncBackgroundThreadsIfNeeded(int /*count*/, Priority /*priority*/) override {}

 private:
  JobQueue& queue_for(Priority priority) { return priority == HIGH ? queues_.flushes : queues_.compactions; }

  JobQueues& queues_ = process_instance<JobQueues>();
};

}  // namespace

std::unique_ptr<rocksdb::Env> with_shared_threads(std::unique_ptr<rocksdb::Env> inner) {
  return std::make_unique<SharedThreads>(std::move(inner));
}

}  // namespace featcache::rocks
