#include "bench/levers.h"

#include "support/tables.h"

namespace featcache::test {
namespace {

/// A job that waits for nine tenths of its time, and hits a quarter of its rows with a sixteenth of the table.
tools::JobResult waiting_job() {
  tools::JobResult job;
  job.row_bytes = 512;
  job.element_bytes = 4;
  job.epochs = {
      {.seconds = 10, .rows = 4000, .disk_reads = 30, .disk_bytes = 3 * 3000 * 512, .misses = 3000, .wait_seconds = 9}};
  job.tiers.resize(2);
  job.tiers[0].capacity_rows = 1000;
  job.tiers[1].capacity_rows = 16'000;
  job.tiers[1].capacity_bytes = 16'000 * 512;
  return job;
}

std::vector<std::pair<std::string, double>> rounded_levers(const tools::JobResult& job) {
  std::vector<std::pair<std::string, double>> found;
  for (const tools::Lever& lever : tools::levers_for(job))
    found.emplace_back(lever.name, std::round(10 * lever.speed_up) / 10);
  return found;
}

TEST(Levers, FollowFromTheBytesThatWereReadAndStopAtTheSpeedFromMemory) {
  using Levers = std::vector<std::pair<std::string, double>>;
  tools::JobResult job = waiting_job();
  EXPECT_EQ(rounded_levers(job), (Levers{{"packed", 3}, {"smaller_rows", 2.3}, {"larger_cache", 1.2}}));
  job.pack_seconds = 1;
  job.element_bytes = 2;
  job.from_memory = {.seconds = 6.25};
  EXPECT_EQ(rounded_levers(job), (Levers{{"second_disk", 1.6}, {"larger_cache", 1.2}}));
}

TEST(Levers, ThereAreNoneIfTheConsumerWaitsForTheSampler) {
  tools::JobResult job = waiting_job();
  job.epochs[0].loader_seconds = 9.5;
  EXPECT_THAT(rounded_levers(job), testing::IsEmpty());
}

TEST(Levers, TheDiskIsNotBlamedWhileAllCoresAreBusy) {
  tools::JobResult job = waiting_job();
  job.epochs[0].cpu_seconds = 18;
  job.num_cpus = 2;
  EXPECT_EQ(limit_of(job), tools::Limit::kCpu);
  EXPECT_THAT(rounded_levers(job), testing::IsEmpty());
  job.num_cpus = 8;
  EXPECT_EQ(limit_of(job), tools::Limit::kDisk);
  job.epochs[0].wait_seconds = 1;
  EXPECT_EQ(limit_of(job), tools::Limit::kConsumer);
}

}  // namespace
}  // namespace featcache::test
