#include "common/scratch_folder.h"

#include <cerrno>
#include <cstdlib>

#include "base/fail.h"

namespace featcache::tools {

ScratchFolder::ScratchFolder() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string base = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  std::string path = base + "/featcache-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    fail<IoError>("cannot make a folder in {}: {}; set TMPDIR to a folder on the disk to try", base, errno_text(errno));
  }
  path_ = path;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace featcache::tools
