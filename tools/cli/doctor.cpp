#include "cli/doctor.h"

#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/completion.h"
#include "base/fail.h"
#include "base/limits.h"
#include "base/numa.h"
#include "base/portable.h"
#include "base/text.h"
#include "common/json.h"
#include "io/disk_speed.h"
#include "io/file.h"
#include "runtime/buffer.h"

namespace featcache::tools {
namespace {

namespace fs = std::filesystem;

/// What was found, for people and for programs.
struct Findings {
  void line(std::string_view label, std::string_view value) {
    text += fmt::format("{:<11}{}\n", label, printable(value));
  }

  /// Runs a check. The problems are the library's own errors, so they read the same here as in a trainer.
  template <class Check>
  bool passes(const Check& check) {
    try {
      check();
      return true;
    } catch (const Error& error) {
      problems.emplace_back(error.what());
      return false;
    }
  }

  std::string text;
  Json json;
  std::vector<std::string> problems;
};

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

void examine_gpus(Findings& found) {
  const cuda::Versions versions = cuda::versions();
  found.line("featcache", fmt::format("{}, {}", FEATCACHE_VERSION,
                                      cuda::kBuilt ? "with code for " FEATCACHE_CUDA_CODE : "without CUDA"));
  if (cuda::kBuilt)
    found.line("CUDA", fmt::format("runtime {}, driver {}", versions.runtime,
                                   versions.driver.empty() ? "none" : versions.driver));
  found.json = {{"version", FEATCACHE_VERSION},
                {"gpu_code", or_null(FEATCACHE_CUDA_CODE)},
                {"cuda_runtime", or_null(versions.runtime)},
                {"cuda_driver", or_null(versions.driver)},
                {"devices", Json::array()}};
  if (num_gpus() == 0) found.passes([] { cuda::require_device(0); });
  for (int device = 0; device < num_gpus(); ++device) {
    cuda::DeviceInfo info;
    const bool usable = found.passes([&] {
      info = cuda::device_info(device);
      cuda::require_device(device);
    });
    const std::string name = Placement::cuda(device).name();
    found.line(name, fmt::format("{}, capability {}, {}: {}", info.name, info.capability, bytes_text(info.memory_bytes),
                                 usable ? "usable" : "NOT usable"));
    found.json["devices"].push_back({{"device", name},
                                     {"name", info.name},
                                     {"capability", info.capability},
                                     {"memory_bytes", info.memory_bytes},
                                     {"usable", usable}});
  }
}

/// Ascending numbers, as in "0-15,32-47".
std::string ranges_text(const std::vector<int>& numbers) {
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", first > 0 ? "," : "", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
  }
  return text;
}

void examine_numa_nodes(Findings& found) {
  const NumaLayout& machine = NumaLayout::of_machine();
  Json& json = found.json["numa_nodes"] = Json::array();
  for (const auto& [node, cpus] : machine.cpus_by_node) {
    std::vector<std::string> gpus;
    for (int device = 0; device < num_gpus(); ++device) {
      if (!machine.has_several_nodes() || machine.node_of_pci_device(cuda::pci_address(device)) == node)
        gpus.push_back(Placement::cuda(device).name());
    }
    found.line(fmt::format("NUMA {}", node),
               fmt::format("CPUs {}; {}{}", ranges_text(cpus), gpus.empty() ? "no GPU" : "", fmt::join(gpus, ", ")));
    json.push_back({{"node", node}, {"cpus", cpus}, {"devices", gpus}});
  }
}

void examine_memory(Findings& found) {
  constexpr int64_t kTrialBytes = int64_t{256} << 20;
  rlimit locked{};
  const bool limited = getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY;
  found.line("memory",
             fmt::format("{}, which bounds what can be pinned; ulimit -l is {}", bytes_text(host_memory_limit()),
                         limited ? bytes_text(locked.rlim_cur) : "unlimited"));
  Json& json = found.json["memory"];
  json = {{"limit_bytes", host_memory_limit()},
          {"memlock_bytes", limited ? Json(locked.rlim_cur) : Json()},
          {"pinned_bytes", nullptr}};
  if (num_gpus() == 0) return;

  // Pinning all there is would starve the machine, so only a limit below the trial's size is looked for.
  int64_t pinned = kTrialBytes;
  const auto pin = [&pinned] { allocate_exact(pinned, Placement::pinned()); };
  if (!found.passes(pin)) {
    for (pinned /= 2; pinned > 0 && !Findings().passes(pin);) pinned /= 2;
  }
  found.line("pinning", fmt::format("{} could be pinned{}", bytes_text(pinned),
                                    pinned == kTrialBytes ? "; no more was tried" : ""));
  json["pinned_bytes"] = pinned;
}

/// A file of random bytes in the folder, which has no name by the time it is written.
File make_trial_file(const fs::path& folder) {
  const fs::path path = folder / fmt::format(".featcache-doctor-{}", getpid());
  const File writer = File::create(path);
  std::optional<File> reader;
  const std::exception_ptr error = error_of([&] { reader.emplace(File::open(path)); });
  unlink(path.c_str());
  if (!reader) std::rethrow_exception(error);
  std::vector<uint64_t> chunk(1 << 17);
  for (int64_t written = 0; written < 2 * kMinMeasuredBytes; written += std::ssize(chunk) * 8) {
    for (size_t i = 0; i < chunk.size(); ++i) chunk[i] = random_word(written, i);
    writer.append(chunk.data(), std::ssize(chunk) * 8);
  }
  writer.sync();
  return std::move(*reader);
}

/// A large file that is there already spares the writing, and works in a read-only folder.
File trial_file(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    struct stat status = {};
    const bool large = lstat(entry.path().c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
                       status.st_size >= kMinMeasuredBytes && status.st_blocks * 512 >= status.st_size;
    if (large && access(entry.path().c_str(), R_OK) == 0) return File::open(entry.path());
  }
  try {
    return make_trial_file(folder);
  } catch (const IoError& error) {
    fail<IoError>(
        "the disk was not examined: {}; name a folder that is writable, or that holds a file of 64 MiB or more",
        error.what());
  }
}

void examine_disk(Findings& found, const fs::path& folder) {
  found.line("folder", folder.string());
  Json& json = found.json["disk"] = {{"folder", folder.string()}};
  File file = trial_file(folder);

  const std::optional<int64_t> alignment = file.try_direct_io();
  if (!alignment) found.problems.emplace_back(kNoDirectIo);
  found.line("O_DIRECT", alignment ? fmt::format("works, at an alignment of {} bytes", *alignment) : "refused");
  json["direct_io"] = alignment.has_value();
  json["alignment_bytes"] = alignment ? Json(*alignment) : Json();

  const bool uring = found.passes([&] { require_working_uring(file.descriptor()); });
  found.line("io_uring", uring ? "works" : "refused; pread is used");
  json["io_uring"] = uring;

  const DiskSpeed speed = measure_disk(uring ? make_uring_reader : make_pread_reader,
                                       {file.descriptor(), file.size(), alignment.value_or(1)}, affordable_queues());
  if (speed.reads_per_second == 0 || speed.bytes_per_second == 0)
    fail<IoError>("reads in {} failed; check the disk, starting with dmesg", folder.string());
  found.line("speed", fmt::format("{} small reads/s, {}/s in large ones{}",
                                  count_text(static_cast<int64_t>(speed.reads_per_second)),
                                  bytes_text(speed.bytes_per_second), alignment ? "" : ", helped by the page cache"));
  found.line("queues", fmt::format("{}, of the {} that the CPUs allow", speed.queues, affordable_queues()));
  json["queues"] = speed.queues;
  json["reads_per_second"] = speed.reads_per_second;
  json["bytes_per_second"] = speed.bytes_per_second;
}

}  // namespace

void print_diagnosis(const fs::path& folder, bool as_json) {
  if (std::error_code code; !fs::is_directory(folder, code)) {
    fail<IoError>("cannot examine {}: {}", folder.string(), code ? code.message() : "it is not a folder");
  }
  Findings found;
  examine_gpus(found);
  examine_numa_nodes(found);
  examine_memory(found);
  found.passes([&] { examine_disk(found, folder); });
  if (as_json) {
    found.json["problems"] = found.problems;
    print_json(found.json);
    return;
  }
  fmt::print("{}\n{}\n", found.text, found.problems.empty() ? "No problems found." : "Problems:");
  for (const std::string& problem : found.problems) fmt::print("- {}\n", printable(problem));
}

}  // namespace featcache::tools
