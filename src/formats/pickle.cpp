#include "formats/pickle.h"

#include <cstring>
#include <map>

#include "base/fail.h"

namespace featcache {

class Pickle::Machine {
 public:
  Machine(std::string_view bytes, std::deque<Value>& values) : rest_(bytes), values_(values) {}

  const Value* run() {
    for (size_t steps = 0; steps < kMaxSteps; ++steps) {
      const auto code = static_cast<uint8_t>(take(1)[0]);
      if (code == '.') return &top();
      if (!push_plain(code)) combine(code);
    }
    fail<ValueError>("it has more than {} steps; save arrays or tensors, and not lists", kMaxSteps);
  }

 private:
  using Type = Value::Kind;

  std::string_view take(uint64_t bytes) {
    if (bytes > rest_.size()) fail<ValueError>("it is cut short");
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }
  uint64_t take_number(uint64_t bytes) {
    if (bytes > 8) fail<ValueError>("it has a number of {} bytes", bytes);
    uint64_t number = 0;
    std::memcpy(&number, take(bytes).data(), bytes);
    return number;
  }
  int64_t take_signed(uint64_t bytes) {
    const uint64_t bits = take_number(bytes);
    return bytes == 0 ? 0 : static_cast<int64_t>(bits << (64 - 8 * bytes)) >> (64 - 8 * bytes);
  }
  std::string_view take_line() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }

  void push(Value value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  Value& top() {
    if (stack_.empty()) fail<ValueError>("it takes more values than it made");
    return *stack_.back();
  }
  std::vector<const Value*> pop(size_t count) {
    if (count > stack_.size()) fail<ValueError>("it takes more values than it made");
    std::vector<const Value*> items(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  std::vector<const Value*> pop_marked() {
    if (marks_.empty()) fail<ValueError>("it lacks a mark");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }
  void recall(uint64_t key) {
    if (!memo_.contains(key)) fail<ValueError>("it refers to a value that it has not made");
    stack_.push_back(memo_[key]);
  }
  void extend_top(std::vector<const Value*> Value::* list, const std::vector<const Value*>& more) {
    std::vector<const Value*>& target = top().*list;
    target.insert(target.end(), more.begin(), more.end());
  }

  /// The codes are those of Python's pickletools. Returns false for one that needs other values.
  bool push_plain(uint8_t code) {
    switch (code) {
      case 'N':
      case '}': push({}); break;
      case 'G': push({.text = take(8)}); break;
      case ']':
      case ')': push({Type::kSequence}); break;
      case 0x88:
      case 0x89: push({Type::kInteger, code == 0x88 ? 1 : 0}); break;
      case 'K':
      case 'M': push({Type::kInteger, static_cast<int64_t>(take_number(code == 'K' ? 1 : 2))}); break;
      case 'J':
      case 0x8a: push({Type::kInteger, take_signed(code == 'J' ? 4 : take_number(1))}); break;
      case 'X':
      case 0x8c: push({Type::kText, 0, take(take_number(code == 'X' ? 4 : 1))}); break;
      case 'B':
      case 'C': push({Type::kBytes, 0, take(take_number(code == 'B' ? 4 : 1))}); break;
      case 'c':
        take_line();
        push({Type::kGlobal, 0, take_line()});
        break;
      default: return false;
    }
    return true;
  }

  void combine(uint8_t code) {
    switch (code) {
      case 0x80:
      case 0x95: take(code == 0x80 ? 1 : 8); break;
      case '(': marks_.push_back(stack_.size()); break;
      case 'q':
      case 'r': memo_[take_number(code == 'q' ? 1 : 4)] = &top(); break;
      case 0x94: memo_.emplace(memo_.size(), &top()); break;
      case 'h':
      case 'j': recall(take_number(code == 'h' ? 1 : 4)); break;
      case 't': push({.kind = Type::kSequence, .items = pop_marked()}); break;
      case 0x85:
      case 0x86:
      case 0x87: push({.kind = Type::kSequence, .items = pop(code - 0x84)}); break;
      case 0x93: push({Type::kGlobal, 0, pop(2)[1]->text}); break;
      case 'R':
      case 0x81: push({.kind = Type::kCall, .items = pop(2)}); break;
      case 'Q': push({.kind = Type::kPersistent, .items = pop(1)}); break;
      case 'a':
      case 'e': extend_top(&Value::items, code == 'a' ? pop(1) : pop_marked()); break;
      case 's':
      case 'u': extend_top(&Value::entries, code == 's' ? pop(2) : pop_marked()); break;
      case 'b': {
        const Value* state = pop(1)[0];
        top().state = state;
        break;
      }
      default: fail<ValueError>("it has the code {:#04x}, which no array needs", code);
    }
  }

  std::string_view rest_;
  std::deque<Value>& values_;
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, Value*> memo_;
};

Pickle::Pickle(std::string_view bytes) : root_(Machine(bytes, values_).run()) {}

const Pickle::Value& Pickle::Value::operator[](size_t index) const {
  static const Value nothing;
  return index < items.size() ? *items[index] : nothing;
}

}  // namespace featcache
