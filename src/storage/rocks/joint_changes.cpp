#include "storage/rocks/joint_changes.h"

#include <list>

#include "base/completion.h"
#include "base/fail.h"

namespace featcache::rocks {
namespace {

DatabaseOptions follower_options(const Database& leader, const std::string& name) {
  return {.folder = leader.find_folder() / name, .check = [](const Description&) {}, .files = leader.files()};
}

/// The followers that exist. Those that are not open yet stay open while this lives.
class AllFollowers {
 public:
  AllFollowers(const Database& leader, Followers open) : leader_(leader), all_(std::move(open)) {
    for (const char* name : kFollowerNames) {
      if (Folder::exists(leader.find_folder() / name)) add(name, std::nullopt);
    }
  }

  void add(const std::string& name, const std::optional<Description>& if_new) {
    if (all_.contains(name)) return;
    DatabaseOptions options = follower_options(leader_, name);
    options.if_new = if_new;
    all_[name] = &opened_.emplace_back(options);
  }
  [[nodiscard]] const Followers& by_name() const { return all_; }

 private:
  const Database& leader_;
  Followers all_;
  std::list<Database> opened_;
};

void require_same_table(const Description& saved, const Database& own, const std::filesystem::path& copy) {
  if (saved.text() != own.description().text())
    fail<ValueError>("{} is a checkpoint of another table than {}: its file or its rows differ", copy.string(),
                     own.name());
}

}  // namespace

void decide_write(Database& leader, const Changes& changes,
                  const std::vector<std::pair<Database*, Changes>>& of_followers) {
  leader.prepare_to_write();
  for (const auto& [follower, own] : of_followers) follower->stage(own, leader.num_updates() + 1);
  leader.write_as_table(changes);
}

void settle(Database& leader, const Followers& open) {
  leader.prepare_to_write();
  for (const char* name : kFollowerNames) {
    if (!Folder::has_unfinished_changes(leader.find_folder() / name)) continue;
    std::optional<Database> opened;
    Database& follower = open.contains(name) ? *open.at(name) : opened.emplace(follower_options(leader, name));
    if (leader.folder().was_replaced() && follower.folder().has_staged_replacement()) follower.switch_to_replacement();
    follower.folder().end_replacement();
    follower.settle_staged(leader.num_updates());
  }
  leader.folder().end_replacement();
}

void decide_erasure(Database& leader, const Followers& open, std::span<const int64_t> keys) {
  const Changes erasure{[keys](const VisitRow& visit) {
    for (const int64_t key : keys) visit(key, nullptr);
  }};
  const AllFollowers followers(leader, open);
  std::vector<std::pair<Database*, Changes>> of_followers;
  of_followers.reserve(followers.by_name().size());
  for (const auto& [name, follower] : followers.by_name()) of_followers.emplace_back(follower, erasure);
  decide_write(leader, erasure, of_followers);
}

void copy_together(Database& leader, const Followers& open, const std::filesystem::path& copy) {
  const AllFollowers followers(leader, open);
  for (const auto& [name, follower] : followers.by_name()) {
    std::filesystem::create_directory(copy / name);
    follower->copy_into(copy / name);
  }
  leader.copy_into(copy);
}

void replace_together(Database& leader, const Followers& open, const std::filesystem::path& copy) {
  // Opening the copy checks that it has lost no file and no update, and keeps writers away from it.
  const Database saved({.folder = copy, .read_only = true, .check = [&](const Description& found) {
                          require_same_table(found, leader, copy);
                        }});
  AllFollowers followers(leader, open);
  std::map<std::string, Database> saved_followers;
  for (const char* name : kFollowerNames) {
    if (!std::filesystem::exists(copy / name)) continue;
    const auto check = [&](const Description& found) {
      followers.add(name, found);
      require_same_table(found, *followers.by_name().at(name), copy / name);
    };
    saved_followers.try_emplace(name, DatabaseOptions{.folder = copy / name, .read_only = true, .check = check});
  }
  leader.stage_replacement(&saved);
  for (const auto& [name, follower] : followers.by_name())
    follower->stage_replacement(saved_followers.contains(name) ? &saved_followers.at(name) : nullptr);

  const std::exception_ptr error = error_of([&] {
    leader.switch_to_replacement();
    for (const auto& [name, follower] : followers.by_name()) {
      follower->switch_to_replacement();
      follower->folder().end_replacement();
    }
    leader.folder().end_replacement();
  });
  if (!error) return;
  if (!leader.is_open() || leader.folder().was_replaced()) error_of([&] { leader.close(); });
  std::rethrow_exception(error);
}

}  // namespace featcache::rocks
