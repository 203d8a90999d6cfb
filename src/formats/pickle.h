// The structure of a Python pickle. Nothing that it names is looked up or called.
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

namespace featcache {

class Pickle {
 public:
  struct Value {
    enum class Kind { kOther, kInteger, kText, kBytes, kSequence, kGlobal, kCall, kPersistent };

    Kind kind = Kind::kOther;
    /// Also a bool.
    int64_t number = 0;
    /// Also a global's name, without its module.
    std::string_view text = {};
    /// A call has its function and the sequence of its arguments, and a persistent object its id.
    std::vector<const Value*> items = {};
    /// For any mapping: keys and values in turn.
    std::vector<const Value*> entries = {};
    const Value* state = nullptr;

    /// An item, or a value of kOther if there is none. So a path through a structure needs one check, at its end.
    const Value& operator[](size_t index) const;
    [[nodiscard]] bool is_call_of(std::string_view name) const {
      return kind == Kind::kCall && (*this)[0].text == name;
    }
  };

  static constexpr size_t kMaxSteps = size_t{1} << 17;

  /// Protocols 2 to 4, as far as arrays need them; otherwise a ValueError. The bytes must outlive the object.
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] const Value& root() const { return *root_; }

 private:
  class Machine;

  /// They may refer to each other in circles.
  std::deque<Value> values_;
  const Value* root_;
};

}  // namespace featcache
