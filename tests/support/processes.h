#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace featcache::test {

struct Outcome {
  /// The exit status, or 128 plus the signal.
  int status = 0;
  std::string out;
  std::string err;
};

/// `environment` holds NAME=value entries to add.
Outcome run_program(const std::vector<std::string>& arguments, const std::vector<std::string>& environment = {});

/// One of the example programs: this build's, or the one in the folder that FEATCACHE_TEST_EXAMPLES names.
std::filesystem::path example_program(const std::string& name);

/// As `fork`, but the child is killed after a minute.
pid_t fork_child();

/// Runs `body`, which may use EXPECT, in a forked child that is killed after a minute.
testing::AssertionResult passes_in_child(const std::function<void()>& body);

/// Runs `body`, which must not end by itself, in a forked child that gets SIGKILL after the delay.
///
/// With `has_begun`, the delay starts only once that holds in the parent. A test that needs its child to get somewhere
/// must wait so in some rounds, as on a slow disk every fixed delay may end while the child is still opening its files.
testing::AssertionResult is_killed_in_child(const std::function<void()>& body, std::chrono::microseconds delay,
                                            const std::function<bool()>& has_begun = {});

/// How often a test of crashes kills its child: FEATCACHE_TEST_KILLS, or 20.
int64_t kills();

/// Makes a system call of this process fail from now on, as a sandbox would. With `flag`, only the calls that have that
/// bit set in their third argument.
void deny_system_call(long number, int error_number, uint32_t flag = 0);

int64_t thread_count();

}  // namespace featcache::test
