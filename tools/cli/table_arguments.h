// The arguments that say where a table of features lies, the same in every command.
#pragma once

#include "common/command_line.h"
#include "formats/table_files.h"

namespace featcache::tools {

/// --raw-dtype, --row-shape and --offset.
void describe_raw_files(Command& command, TableLocation& location);

/// Adds "FILE" or "FILE:KEY" to the location. A key holds for all of its files, so they must not give different ones.
void add_file(TableLocation& location, const std::filesystem::path& argument);

/// The positional arguments "FEATURES... NAME...", of which the first may be several files.
class TableArguments {
 public:
  struct Later {
    const char* name;
    std::filesystem::path* target;
    const char* help;
  };

  /// This object and the targets must outlive the run.
  void describe(Command& command, std::vector<Later> later);
  /// Once the arguments are parsed. It also sets the targets of the later ones.
  [[nodiscard]] TableLocation resolve() const;

 private:
  TableLocation raw_;
  std::vector<Later> later_;
  /// All positional arguments, in order.
  std::vector<std::filesystem::path> paths_;
};

}  // namespace featcache::tools
