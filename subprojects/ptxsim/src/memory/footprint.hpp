// The exact bytes that one queued operation touched.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace ptxsim {

struct Range {
  uint64_t begin;
  uint64_t end;

  /// Grows to cover `next` if that starts inside this range or right after it.
  bool absorb(Range next) {
    if (next.begin < begin || next.begin > end) return false;
    if (next.end > end) end = next.end;
    return true;
  }
};

/// Coherent accesses are atomic or volatile. They conflict with plain ones, but not with each other.
struct AccessKind {
  bool writes = false;
  bool coherent = false;

  bool conflicts_with(AccessKind other) const { return (writes || other.writes) && !(coherent && other.coherent); }
};

class Footprint {
 public:
  struct Conflict {
    uint64_t address;
    AccessKind mine;
    AccessKind theirs;
  };

  void add(AccessKind kind, Range range) { sets_[kind.writes + 2 * kind.coherent].add(range); }

  /// A byte that the two operations may not touch at the same time.
  std::optional<Conflict> find_conflict(Footprint& other);

 private:
  // Sorting waits until a comparison or the size calls for it, so programs with one stream rarely pay for it.
  class RangeSet {
   public:
    void add(Range range);
    std::optional<uint64_t> find_common(RangeSet& other);

   private:
    void normalise();

    std::vector<Range> ranges_;
    size_t normalised_ = 0;  ///< This many leading ranges are ascending and disjoint.
  };

  std::array<RangeSet, 4> sets_;
};

}  // namespace ptxsim
