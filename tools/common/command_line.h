// Options and errors, the same in every program. CLI11 does the parsing; it is slow to compile, so only one file sees
// it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace featcache::tools {

/// A program or one of its subcommands. Targets and handlers must outlive the run.
class Command {
 public:
  using Handler = std::function<void(const std::string&)>;
  enum class Need { kOptional, kRequired };

  /// A `name` without dashes is positional. What `handle` throws is reported as a fault of the option, as is a
  /// second value that differs from the first.
  void option(const std::string& name, const std::string& value_name, const std::string& help, const Handler& handle,
              Need need = Need::kOptional);
  /// An option that may be given several times.
  void repeated(const std::string& name, const std::string& value_name, const std::string& help, const Handler& handle);
  /// Takes the positional arguments that are left once those declared so far have theirs. The help does not show it.
  void further_positionals(const Handler& handle);
  void path(const std::string& name, std::filesystem::path& target, const std::string& help,
            Need need = Need::kOptional);
  void flag(const std::string& name, bool& target, const std::string& help);
  template <class Target>
  void number(const std::string& name, Target& target, int64_t least, const std::string& help) {
    option(name, "N", help, [&target, least](const std::string& text) { target = parse_number(text, least); });
  }

  Command subcommand(const std::string& name, const std::string& help);
  /// What to do once this command's arguments are parsed.
  void action(std::function<void()> act);

  /// For an action to end the program as a bad argument does.
  [[noreturn]] static void reject_usage(const std::string& message);
  /// A decimal integer. Throws a ValueError for anything else, and for one below `least`.
  static int64_t parse_number(std::string_view text, int64_t least);
  /// One or more of those, with commas between them.
  static std::vector<int64_t> parse_numbers(std::string_view text, int64_t least);

  /// Lets `describe` set the program up, then runs it. Returns the exit status: 2 for bad usage and 1 for any other
  /// error, each after one message on standard error.
  static int run(const char* name, const char* summary, int argc, char** argv,
                 const std::function<void(Command&)>& describe) noexcept;

 private:
  Command(CLI::App& app, std::function<void()>& chosen) : app_(&app), chosen_(&chosen) {}

  void add_option(const std::string& name, const std::string& value_name, const std::string& help,
                  const Handler& handle, Need need);

  CLI::App* app_;
  std::function<void()>* chosen_;
};

}  // namespace featcache::tools
