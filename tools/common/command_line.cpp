#include "common/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <csignal>
#include <cstdio>

#include "base/fail.h"
#include "base/text.h"
#include "build_config.h"

namespace featcache::tools {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

int report(const char* program, const std::string& message, int status) {
  std::fprintf(stderr, "%s: %s\n", program, printable(message).c_str());
  return status;
}

}  // namespace

void Command::option(const std::string& name, const std::string& value_name, const std::string& help,
                     const Handler& handle, Need need) {
  const auto handle_once = [handle, earlier = std::optional<std::string>()](const std::string& text) mutable {
    if (earlier && *earlier != text)
      fail<ValueError>("it takes one value, but was given {:?} and {:?}", *earlier, text);
    earlier = text;
    handle(text);
  };
  add_option(name, value_name, help, handle_once, need);
}

void Command::repeated(const std::string& name, const std::string& value_name, const std::string& help,
                       const Handler& handle) {
  add_option(name, value_name, help, handle, Need::kOptional);
}

void Command::further_positionals(const Handler& handle) {
  const auto each = [handle](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) handle(text);
  };
  app_->add_option_function<std::vector<std::string>>("MORE", each)->group("");
}

void Command::add_option(const std::string& name, const std::string& value_name, const std::string& help,
                         const Handler& handle, Need need) {
  const auto checked = [name, handle](const std::string& text) {
    try {
      handle(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  app_->add_option_function<std::string>(name, checked, help)
      ->type_name(value_name)
      ->required(need == Need::kRequired)
      ->trigger_on_parse(name.starts_with('-'));
}

void Command::path(const std::string& name, std::filesystem::path& target, const std::string& help, Need need) {
  const auto store = [&target](const std::string& text) {
    if (text.empty()) fail<ValueError>("the path is empty");
    target = text;
  };
  option(name, name.starts_with('-') ? "FILE" : "", help, store, need);
}

void Command::flag(const std::string& name, bool& target, const std::string& help) {
  app_->add_flag(name, target, help);
}

Command Command::subcommand(const std::string& name, const std::string& help) {
  app_->require_subcommand(0, 1);
  return {*app_->add_subcommand(name, help), *chosen_};
}

void Command::action(std::function<void()> act) {
  app_->callback([chosen = chosen_, act = std::move(act)] { *chosen = act; });
}

void Command::reject_usage(const std::string& message) { throw CLI::ValidationError(message); }

int64_t Command::parse_number(std::string_view text, int64_t least) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::result_out_of_range) fail<ValueError>("{} does not fit in 64 bits", text);
  if (error != std::errc() || end != text.data() + text.size()) fail<ValueError>("{:?} is not a whole number", text);
  if (value < least) fail<ValueError>("{} is too small; the least is {}", value, least);
  return value;
}

std::vector<int64_t> Command::parse_numbers(std::string_view text, int64_t least) {
  std::vector<int64_t> numbers;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    numbers.push_back(parse_number(text.substr(begin, end - begin), least));
    begin = end + 1;
  }
  return numbers;
}

int Command::run(const char* name, const char* summary, int argc, char** argv,
                 const std::function<void(Command&)>& describe) noexcept {
  std::signal(SIGXFSZ, SIG_IGN);  // A file-size limit is then an error like any other.
  try {
    CLI::App app(summary, name);
    app.set_version_flag("--version", std::string(name) + " " FEATCACHE_VERSION);
    std::function<void()> chosen;
    Command program(app, chosen);
    describe(program);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app.exit(request);
    }
    if (!chosen) {
      std::fputs(app.help().c_str(), stderr);
      return kBadUsage;
    }
    chosen();
    if (std::fflush(stdout) != 0) fail<IoError>("cannot write the output: {}", errno_text(errno));
    return 0;
  } catch (const CLI::ParseError& error) {
    return report(name, std::string(error.what()) + " (see --help)", kBadUsage);
  } catch (const std::bad_alloc&) {
    return report(name, "out of memory", kFailure);
  } catch (const std::exception& error) {
    return report(name, error.what(), kFailure);
  }
}

}  // namespace featcache::tools
