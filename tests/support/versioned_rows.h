// A small table whose rows tell their id and their version, so that a stale or torn one shows.
#pragma once

#include "runtime/arrays.h"
#include "support/stacks.h"

namespace featcache::test::versioned {

constexpr int64_t kRows = 120;
constexpr int64_t kWords = 24;

/// A row is its version, and then words that follow from that and from its id.
inline int64_t word_of(int64_t id, int64_t version, int64_t word) {
  return word == 0 ? version : static_cast<int64_t>(random_word(random_word(id, version), word));
}

inline Array rows_at(const Ids& ids, const Ids& versions) {
  Array rows = Array::empty({std::ssize(ids), kWords}, kInt64);
  for (int64_t at = 0; at < rows.size(); ++at)
    elements<int64_t>(rows)[at] = word_of(ids[at / kWords], versions[at / kWords], at % kWords);
  return rows;
}

/// -1 for a row that is torn, or another id's.
inline Ids versions_in(const ArrayView& rows, const Ids& ids) {
  const Array host = Array::copy_of(rows);
  Ids versions;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const int64_t* row = elements<int64_t>(host) + i * kWords;
    bool whole = true;
    for (int64_t word = 0; word < kWords; ++word) whole &= row[word] == word_of(ids[i], row[0], word);
    versions.push_back(whole ? row[0] : -1);
  }
  return versions;
}

/// The stack's tiers, and a cache beside the top one if there can be any.
inline std::vector<std::shared_ptr<Feature>> with_sibling(const Stack& stack) {
  std::vector<std::shared_ptr<Feature>> tiers = stack.tiers();
  const std::shared_ptr<Feature> shared = tiers[std::max<size_t>(tiers.size(), 2) - 2];
  if (!shared->placement().on_device()) tiers.push_back(make_cache(shared, 40 * kWords * 8, Policy::kLru));
  return tiers;
}

}  // namespace featcache::test::versioned
