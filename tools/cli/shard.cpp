#include "cli/shard.h"

#include <fmt/core.h>

#include "base/progress.h"
#include "base/text.h"
#include "dataset/manifest.h"
#include "dataset/shard.h"

namespace featcache::tools {
namespace {

struct ShardArguments {
  std::filesystem::path source;
  std::filesystem::path folder;
  ShardOptions options;
};

std::vector<std::filesystem::path> write_with_progress(ShardArguments arguments) {
  Progress progress;
  arguments.options.progress = [&](int64_t done, int64_t rows) { progress.show("sharding", done, rows); };
  return shard_file(feature_file_of(arguments.source), arguments.folder, arguments.options);
}

}  // namespace

void describe_shard(Command command) {
  constexpr auto kNeeded = Command::Need::kRequired;
  const auto arguments = std::make_shared<ShardArguments>();
  ShardOptions& options = arguments->options;
  command.path("FEATURES", arguments->source, "A .npy file, or a dataset's folder", kNeeded);
  command.path("OUT", arguments->folder, "The folder for the files shard-R-of-N.npy", kNeeded);
  command.option(
      "--world-size", "N", "How many ranks there are. Row i goes to rank i % N",
      [&options](const std::string& text) { options.world_size = Command::parse_number(text, 1); }, kNeeded);
  command.option("--ranks", "R,R,...", "Write only the shards of these ranks. Default: all",
                 [&options](const std::string& text) { options.ranks = Command::parse_numbers(text, 0); });
  command.action([arguments] {
    for (const std::filesystem::path& path : write_with_progress(*arguments))
      fmt::print("Wrote {}\n", printable(path.string()));
  });
}

}  // namespace featcache::tools
