#include "cli/shard.h"

#include <fmt/core.h>

#include "base/progress.h"
#include "base/text.h"
#include "cli/table_arguments.h"
#include "dataset/shard.h"

namespace featcache::tools {
namespace {

struct ShardArguments {
  TableArguments table;
  std::filesystem::path folder;
  ShardOptions options;
};

std::vector<std::filesystem::path> write_with_progress(ShardArguments& arguments) {
  const TableLocation table = arguments.table.resolve();
  Progress progress;
  ShardOptions options = arguments.options;
  options.progress = [&](int64_t done, int64_t rows) { progress.show("sharding", done, rows); };
  return shard_file(table, arguments.folder, options);
}

}  // namespace

void describe_shard(Command command) {
  constexpr auto kNeeded = Command::Need::kRequired;
  const auto arguments = std::make_shared<ShardArguments>();
  ShardOptions& options = arguments->options;
  arguments->table.describe(command, {{"OUT", &arguments->folder, "The folder for the files shard-R-of-N.npy"}});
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
