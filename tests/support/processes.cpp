#include "support/processes.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>

#include "base/completion.h"
#include "support/tables.h"
#include "test_paths.h"

namespace featcache::test {
namespace {

int wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

/// A letter for each of the process's threads, such as R for running and S for sleeping. The kernel lists io_uring's
/// own workers among them, which are left out.
std::string thread_states() {
  constexpr uint64_t kIoWorkerFlag = 0x10;
  std::string states;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    if (!std::getline(std::ifstream(thread.path() / "stat"), line)) continue;  // It has just ended.
    std::istringstream after_the_name(line.substr(line.rfind(')') + 1));
    const std::vector<std::string> fields(std::istream_iterator<std::string>(after_the_name), {});
    if ((std::stoull(fields.at(6)) & kIoWorkerFlag) == 0) states += fields[0];
  }
  return states;
}

testing::AssertionResult ends_in_child(const std::function<void()>& body, const std::function<void()>& wait_to_kill) {
#ifdef __SANITIZE_THREAD__
  [] { GTEST_SKIP() << "ThreadSanitizer cannot start threads in the child of a process that has some"; }();
  return testing::AssertionSuccess();
#endif
  const pid_t child = fork_child();
  if (child < 0) return testing::AssertionFailure() << "cannot fork";
  if (child == 0) {
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "the child threw: " << error.what();
    }
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  if (wait_to_kill) {
    wait_to_kill();
    kill(child, SIGKILL);
  }
  const int status = wait_for(child);
  return status == (wait_to_kill ? 128 + SIGKILL : 0)
             ? testing::AssertionSuccess()
             : testing::AssertionFailure() << "the child ended with " << status;
}

}  // namespace

Outcome run_program(const std::vector<std::string>& arguments, const std::vector<std::string>& environment) {
  std::vector<std::string> variables = environment;
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    const std::string variable = *inherited;
    const std::string prefix = variable.substr(0, variable.find('=') + 1);
    if (std::ranges::none_of(environment, [&](const std::string& added) { return added.starts_with(prefix); }))
      variables.push_back(variable);
  }
  const TempFolder folder;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (folder / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (folder / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int code = posix_spawn(&child, arguments[0].c_str(), &actions, nullptr, pointers_to(arguments).data(),
                               pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) throw std::runtime_error("cannot start " + arguments[0]);
  const int status = wait_for(child);
  return {status, read_file(folder / "out"), read_file(folder / "err")};
}

std::filesystem::path example_program(const std::string& name) {
  const char* folder = std::getenv("FEATCACHE_TEST_EXAMPLES");
  return std::filesystem::path(folder != nullptr ? folder : EXAMPLES_PATH) / name;
}

pid_t fork_child() {
#ifdef __SANITIZE_ADDRESS__
  // GCC 12's AddressSanitizer does not guard its allocator across a fork, so a child would hang on any lock that
  // another thread held. The other builds fork in the middle of the work.
  for (int calm_looks = 0, looks = 0; calm_looks < 2 && looks < 2000; ++looks) {
    const std::string states = thread_states();
    calm_looks = std::ranges::count(states, 'S') + 1 == std::ssize(states) ? calm_looks + 1 : 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
#endif
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) alarm(60);
  return child;
}

testing::AssertionResult passes_in_child(const std::function<void()>& body) { return ends_in_child(body, {}); }

testing::AssertionResult is_killed_in_child(const std::function<void()>& body, std::chrono::microseconds delay,
                                            const std::function<bool()>& has_begun) {
  return ends_in_child(body, [&] {
    EXPECT_TRUE(!has_begun || eventually(has_begun)) << "the child makes no progress";
    std::this_thread::sleep_for(delay);
  });
}

int64_t kills() {
  const char* text = std::getenv("FEATCACHE_TEST_KILLS");
  return text != nullptr ? std::stoll(text) : 20;
}

void deny_system_call(long number, int error_number, uint32_t flag) {
  const uint32_t deny = SECCOMP_RET_ERRNO | error_number;
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(number), static_cast<uint8_t>(flag == 0 ? 2 : 0), 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flag, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, deny),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(filter), filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    throw std::runtime_error("cannot install a seccomp filter");
  }
}

int64_t thread_count() { return std::ssize(thread_states()); }

}  // namespace featcache::test
