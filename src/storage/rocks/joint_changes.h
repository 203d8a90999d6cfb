// Changes that a table's database, the *leader*, makes together with those of its optimisers' state, the *followers*.
//
// Each change is first staged in the followers, where it does not count. Then the leader makes its own in one step,
// which decides the matter, and the followers apply theirs. After a crash, the next writer of the leader finishes what
// was decided and deletes what was not. So a reader of the rows alone never meets half a change.
#pragma once

#include <array>
#include <map>
#include <string>

#include "storage/rocks/database.h"

namespace featcache::rocks {

/// A follower lies in the leader's folder, under one of these names.
inline constexpr std::array kFollowerNames = {"adagrad", "rowwise-adagrad", "adam"};

/// By name.
using Followers = std::map<std::string, Database*>;

/// Returns once the change is decided. Call `settle` next, and also if it throws, before any other write.
void decide_write(Database& leader, const Changes& changes,
                  const std::vector<std::pair<Database*, Changes>>& of_followers);
/// `decide_write` that erases the keys in the leader and in every follower, `open` or not. They are distinct, and
/// ascend as unsigned numbers.
void decide_erasure(Database& leader, const Followers& open, std::span<const int64_t> keys);
/// Finishes the changes that were decided, and deletes the others. A leader that is opened for writing starts with it.
void settle(Database& leader, const Followers& open);

// In these two, followers that are not `open` take part too.

/// Into an existing, empty folder.
void copy_together(Database& leader, const Followers& open, const std::filesystem::path& copy);
/// Gives each database the contents that it has in such a copy, or none. If it throws, either nothing has changed or
/// the leader is closed, and the next opening finishes the work.
void replace_together(Database& leader, const Followers& open, const std::filesystem::path& copy);

}  // namespace featcache::rocks
