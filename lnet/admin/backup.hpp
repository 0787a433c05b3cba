// All that a site has set on a node, and nothing else, as a file that sets it again.
#pragma once

#include <set>
#include <string>

#include "lnet/admin/service.hpp"

namespace ulnet::admin {

struct BackupForm {
  bool for_lnetctl = false;    // Without the settings that lnetctl would refuse.
  bool with_defaults = false;  // With the defaults that ulnet shares with Lustre, and no others.
};

struct Backup {
  json::object tree;
  std::set<std::string> beyond_lnetctl;  // The names of the settings that lnetctl would refuse.
};

Backup backup_view(const Service& service, BackupForm form = {});

}  // namespace ulnet::admin
