#include "cli/compact.h"

#include <fmt/core.h>

#include "base/progress.h"
#include "base/text.h"
#include "cli/table_arguments.h"
#include "storage/compact.h"

namespace featcache::tools {
namespace {

struct CompactArguments {
  TableArguments table;
  std::filesystem::path updates;
  std::filesystem::path out;
};

void run_compact(const CompactArguments& arguments) {
  const TableLocation table = arguments.table.resolve();
  CompactResult result;
  {
    Progress progress;
    const Stopwatch clock;
    result = compact(table, arguments.updates, arguments.out, [&](int64_t done, int64_t rows) {
      progress.show("compacting", done, rows, static_cast<double>(done) / clock.seconds());
    });
  }
  fmt::print("Wrote {}: {} rows, {} of them updated. Open it with a new update folder.\n",
             printable(arguments.out.string()), count_text(result.rows), count_text(result.updated_rows));
}

}  // namespace

void describe_compact(Command command) {
  const auto arguments = std::make_shared<CompactArguments>();
  arguments->table.describe(
      command, {{"UPDATES", &arguments->updates, "Its update folder, which no one may have open for writing"},
                {"OUT", &arguments->out, "The new .npy file"}});
  command.action([arguments] { run_compact(*arguments); });
}

}  // namespace featcache::tools
