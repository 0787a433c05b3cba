#include "lustre_client/fs/permission.hpp"

#include <algorithm>

namespace ulnet::lustre {
namespace {

struct Verdict {
  bool is_permitted = false;
  std::uint32_t group = no_group;
};

// The mode stands in for the ACL entries of the owner, the mask and others, as in Linux.
Verdict judge(const Inode& inode, const Caller& caller, unsigned wanted) {
  using Tag = AclEntry::Tag;
  const auto grants = [&](unsigned bits) { return (bits & wanted) == wanted; };
  const unsigned group_bits = inode.mode >> 3 & 7, other_bits = inode.mode & 7;
  if (caller.uid == inode.uid) return {grants(inode.mode >> 6)};

  std::vector<AclEntry> entries{{Tag::owning_group, group_bits, 0}};
  if (!inode.acl.empty() && group_bits != 0) {
    auto acl = decode_acl(inode.acl);
    if (!acl) return {};
    entries = std::move(*acl);
  } else if (grants(group_bits) == grants(other_bits)) {
    return {grants(other_bits)};
  }
  for (const AclEntry& entry : entries) {
    if (entry.tag == Tag::user && entry.id == caller.uid) {
      return {grants(entry.permissions & group_bits)};
    }
  }

  auto groups = caller.groups();
  if (!groups) return {};  // One of them might be denied.
  groups->push_back(caller.gid);
  bool is_in_a_group = false;
  for (const AclEntry& entry : entries) {
    if (entry.tag != Tag::group && entry.tag != Tag::owning_group) continue;
    const std::uint32_t group = entry.tag == Tag::group ? entry.id : inode.gid;
    if (std::ranges::find(*groups, group) == groups->end()) continue;
    if (grants(entry.permissions & group_bits)) return {true, group};
    is_in_a_group = true;
  }
  return {!is_in_a_group && grants(other_bits)};
}

}  // namespace

bool permits(const Inode& inode, const Caller& caller, unsigned wanted) {
  return judge(inode, caller, wanted).is_permitted;
}

Identity identity_for(const Inode& inode, const Caller& caller, unsigned wanted) {
  return {caller.uid, caller.gid, judge(inode, caller, wanted).group};
}

}  // namespace ulnet::lustre
