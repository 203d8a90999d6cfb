#include "cli/quantize.h"

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"
#include "cli/table_arguments.h"
#include "storage/quantized_writer.h"
#include "table/stored_features.h"

namespace featcache::tools {
namespace {

struct QuantizeArguments {
  TableArguments table;
  std::filesystem::path out;
  Codec codec = Codec::kInt8;
  QuantizeOptions options;
  bool replace = false;
};

/// After a list of files it is easy to forget the output, and the last of them would then be taken for it.
void require_replaceable(const std::filesystem::path& out, bool replace) {
  const File file = File::open(out);
  if (!starts_as_npy(file) || !read_npy_header(file).quantized)
    fail<IoError>("the last path is the output, but {} exists and is no quantised table; give a new path",
                  out.string());
  if (!replace) fail<IoError>("the output {} exists; choose another path, or replace it with --force", out.string());
}

void run_quantize(const QuantizeArguments& arguments) {
  const TableLocation location = arguments.table.resolve();
  const std::filesystem::path& out = arguments.out;
  if (std::error_code unknown; std::filesystem::exists(out, unknown)) require_replaceable(out, arguments.replace);
  // Every row is read, so the disk need not be measured.
  const std::shared_ptr<Feature> table = open_disk_feature(location, {.merge_gap_bytes = 0}, Disk::of, nullptr);
  const QuantizeReport report = quantize(table, out, arguments.codec, arguments.options);
  fmt::print("Wrote {}: {} rows as {}.\n{}\n", printable(out.string()), count_text(table->num_rows()),
             codec_name(arguments.codec), report_text(report));
}

}  // namespace

void describe_quantize(Command command) {
  const auto arguments = std::make_shared<QuantizeArguments>();
  arguments->table.describe(command, {{"OUT", &arguments->out, "The new .npy file"}});
  command.option("--codec", "CODEC", "int8, int4 or float8. Default: int8",
                 [arguments](const std::string& text) { arguments->codec = codec_named(text); });
  command.option(
      "--memory", "SIZE", "The most to take for rows. Default: 256MiB",
      [arguments](const std::string& text) { arguments->options.memory = Capacity(text).bytes(host_memory_limit()); });
  command.flag("--force", arguments->replace, "Replace OUT if it is a quantised table");
  command.action([arguments] { run_quantize(*arguments); });
}

}  // namespace featcache::tools
