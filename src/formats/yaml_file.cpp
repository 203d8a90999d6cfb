#include "formats/yaml_file.h"

#include <yaml-cpp/eventhandler.h>

#include <map>
#include <sstream>
#include <vector>

namespace featcache {
namespace {

class ExpandedSize final : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { OnScalar(mark, "", anchor, ""); }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    add(mark, by_anchor_[anchor] = kBytesPerNode + value.size());
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    // An anchor that has no size yet is on a list or a map around the alias, which would expand for ever.
    add(mark, by_anchor_.contains(anchor) ? by_anchor_[anchor] : kMostBytes);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.emplace_back(anchor, bytes_);
    add(mark, kBytesPerNode);
  }
  void OnSequenceEnd() override {
    by_anchor_[open_.back().first] = bytes_ - open_.back().second;
    open_.pop_back();
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    OnSequenceStart(mark, tag, anchor, style);
  }
  void OnMapEnd() override { OnSequenceEnd(); }

 private:
  static constexpr size_t kBytesPerNode = 400;
  static constexpr size_t kMostBytes = size_t{16} << 20;

  void add(const YAML::Mark& mark, size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kMostBytes)
      throw YAML::Exception(mark, "it has too many entries: with its aliases written out, it takes more than 16 MiB");
  }

  size_t bytes_ = 0;
  std::map<YAML::anchor_t, size_t> by_anchor_;
  /// The lists and maps around the current node, each with the bytes before it.
  std::vector<std::pair<YAML::anchor_t, size_t>> open_;
};

}  // namespace

YAML::Node load_small_yaml(const std::string& text) {
  std::istringstream input(text);
  ExpandedSize size;
  YAML::Parser(input).HandleNextDocument(size);
  return YAML::Load(text);
}

}  // namespace featcache
