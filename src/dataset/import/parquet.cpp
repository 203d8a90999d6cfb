#include "dataset/import/parquet.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

namespace featcache {
namespace {

/// The current folder is taken off the path, as the user's files there must not pass for modules.
constexpr const char* kConverter =
    "import sys; sys.path[:] = filter(None, sys.path); from featcache._parquet import main; main()";

pid_t start_converter(const char* python, const std::string& path, const File& output, const File& errors) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  const std::array<const char*, 5> arguments{python, "-c", kConverter, path.c_str(), nullptr};
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, python, &actions, nullptr, const_cast<char* const*>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail<IoError>("cannot start {}, which FEATCACHE_PYTHON names: {}", python, errno_text(error));
  return child;
}

/// Returns whether it succeeded.
bool await_converter(pid_t child, const ByteProgress& progress) {
  int status = -1;
  try {
    while (waitpid(child, &status, WNOHANG) == 0) {
      progress(0, 1);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  } catch (...) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    throw;
  }
  return status == 0;
}

std::string last_line_of(const File& file) {
  const int64_t bytes = std::min<int64_t>(file.size(), 1000);
  std::string text = file.read_text(bytes, file.size() - bytes);
  text.erase(text.find_last_not_of('\n') + 1);
  return text.empty() ? "its reader was ended" : text.substr(text.rfind('\n') + 1);
}

}  // namespace

bool is_parquet(const File& file) {
  // A text may start with these letters too, but has no zero byte in the size of a footer.
  if (file.size() < 12 || file.read_text(4, 0) != "PAR1") return false;
  const std::string end = file.read_text(5, file.size() - 5);
  return end == std::string("\0PAR1", 5) || file.path().extension() == ".parquet";
}

File parquet_as_text(const Workspace& work, const std::filesystem::path& path) {
  const char* python = std::getenv("FEATCACHE_PYTHON");
  if (python == nullptr) {
    fail<ValueError>(
        "{} is Parquet, which the Python package reads; pip install 'featcache[parquet]' and run its featcache, or "
        "name its Python in FEATCACHE_PYTHON",
        path.string());
  }
  File text = File::scratch(work.writer.scratch_folder(), path.string());
  const File errors = work.scratch_file();
  const ByteProgress progress = work.step("reading Parquet");
  const bool succeeded = await_converter(start_converter(python, path.string(), text, errors), progress);
  progress(1, 1);
  if (!succeeded) fail<IoError>("cannot read {} as Parquet: {}", path.string(), last_line_of(errors));
  return text;
}

}  // namespace featcache
