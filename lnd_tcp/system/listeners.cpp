#include "lnd_tcp/system/listeners.hpp"

#include <cstring>
#include <fstream>
#include <sstream>

#include <fmt/format.h>

namespace ulnet::tcp {
namespace {

// As /proc/net/tcp prints an address: each four bytes as a number in the host's byte order.
std::string address_in_proc(const Nid& nid) {
  std::string text;
  for (std::size_t offset = 0; offset < nid.address().size(); offset += 4) {
    std::uint32_t word = 0;
    std::memcpy(&word, &nid.address()[offset], sizeof word);
    text += fmt::format("{:08X}", word);
  }
  return text;
}

}  // namespace

bool has_listener(const Nid& nid, std::uint16_t port) {
  const std::string own = address_in_proc(nid), suffix = fmt::format(":{:04X}", port);
  for (const char* path : {"/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"}) {
    std::ifstream table{path};
    std::string row, number, local, remote, state;
    std::getline(table, row);  // The headings.
    // Listeners come first, so a host's many connections are not read.
    while (std::getline(table, row) &&
           std::istringstream{row} >> number >> local >> remote >> state && state == "0A") {
      if (!local.ends_with(suffix)) continue;
      local.resize(local.size() - suffix.size());
      // An IPv6 socket takes IPv4 too, but not the other way round.
      const bool is_wildcard =
          local.size() >= own.size() && local.find_first_not_of('0') == std::string::npos;
      if (local == own || is_wildcard) return true;
    }
  }
  return false;
}

}  // namespace ulnet::tcp
