// All that a site has set on a node, and nothing else, as a file that sets it again.
#pragma once

#include <set>
#include <string>

#include "lnet/admin/service.hpp"

namespace ulnet::admin {

struct Backup {
  json::object tree;
  std::set<std::string> beyond_lnetctl;  // The names of the settings that lnetctl would refuse.
};

// With `for_lnetctl`, the tree lacks the settings that lnetctl would refuse.
Backup backup_view(const Service& service, bool for_lnetctl = false);

}  // namespace ulnet::admin
