#include "bench/trace_file.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/trace.h"
#include "common/json.h"

namespace featcache::tools {

TraceFile::TraceFile(const std::filesystem::path& path) : file_(File::create_unpublished(path)) {
  std::error_code unknown;
  if (std::filesystem::exists(std::filesystem::symlink_status(path, unknown)))
    fail<IoError>("{} exists; delete it, or choose another file for the trace", path.string());
  Trace::start();
}

void TraceFile::finish() {
  std::vector<Trace::Event> events = Trace::stop();
  std::ranges::sort(events, {}, &Trace::Event::begin);
  const int64_t start = events.empty() ? 0 : events.front().begin;
  const auto microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; };

  std::string text = R"({"traceEvents":[)";
  const auto write = [&](Json entry, int64_t thread) {
    entry["pid"] = 1;
    entry["tid"] = thread;
    text += entry.dump() + ",\n";
  };
  std::map<int64_t, const char*> thread_names{{Trace::this_thread(), "consumer"}};
  int64_t requests = 0;
  for (const Trace::Event& event : events) {
    Json entry{{"name", event.name}, {"ts", microseconds(event.begin - start)}};
    if (event.thread != Trace::kNoThread) {
      if (std::string_view(event.name) == "sample") thread_names.emplace(event.thread, "loader");
      entry.update({{"ph", "X"}, {"dur", microseconds(event.end - event.begin)}});
      write(entry, event.thread);
      continue;
    }
    entry.update({{"ph", "b"}, {"cat", "disk"}, {"id", ++requests}, {"args", {{"rows", event.rows}}}});
    write(entry, 0);
    entry.update({{"ph", "e"}, {"ts", microseconds(event.end - start)}});
    write(entry, 0);
  }
  for (const auto& [thread, name] : thread_names)
    write({{"name", "thread_name"}, {"ph", "M"}, {"args", {{"name", name}}}}, thread);
  text.replace(text.size() - 2, 2, "]}\n");
  file_.append(text.data(), std::ssize(text));
  file_.publish();
}

}  // namespace featcache::tools
