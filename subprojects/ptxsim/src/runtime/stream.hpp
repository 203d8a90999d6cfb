// Streams, and the vector clocks that order their work.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "memory/footprint.hpp"

namespace ptxsim {

using StreamId = uint64_t;

/// Operations are numbered from 1 in the order in which they are queued, across all streams.
using Sequence = uint64_t;
constexpr Sequence kNever = std::numeric_limits<Sequence>::max();

/// A point in the queued work: for each stream, its operations up to a number. A clock includes whatever its
/// operations wait for, except what the host already knows to have finished.
using Clock = std::map<StreamId, Sequence>;

inline void merge(Clock& into, const Clock& from) {
  for (const auto& [stream, sequence] : from) into[stream] = std::max(into[stream], sequence);
}

struct Operation {
  enum Kind { kWork, kMarker, kHostFunction };

  Kind kind;
  std::string_view name;  ///< Must last for ever.
  std::function<void(Footprint&)> run;
  Sequence sequence = 0;
  Clock after{};
};

/// What is kept of an operation that has run, for as long as another could overlap it.
struct Finished {
  std::string_view name;
  Sequence sequence;
  Footprint footprint;
  Sequence known_from = kNever;  ///< The first operation queued after the host learnt that this one had finished.
};

/// The work that a stream has captured, in order.
struct Graph {
  std::vector<Operation> operations;
  bool strict = false;
};

struct Stream {
  enum Kind { kLegacy, kBlocking, kNonBlocking };

  StreamId id;
  int device;
  Kind kind;
  int priority = 0;
  bool destroyed = false;
  int unanswered_queries = 0;
  Clock clock{};       ///< What the next operation waits for.
  Sequence known = 0;  ///< The host knows that the operations up to this one have finished.
  std::deque<Operation> queue{};
  std::deque<Finished> history{};
  std::unique_ptr<Graph> capture{};  ///< While it is set, work goes here in place of the queue.
};

}  // namespace ptxsim
