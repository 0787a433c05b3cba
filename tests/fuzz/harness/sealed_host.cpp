// Replaces the C library's view of the network. An input may name any host, and must reach none;
// and it must do the same on every machine.
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>

#include "tests/fuzz/harness/target.hpp"

namespace {

struct MadeUpInterface {
  MadeUpInterface(const char* name, std::uint32_t ipv4, unsigned flags, ifaddrs* next)
      : address{AF_INET, 0, {htonl(ipv4)}, {}}, netmask{AF_INET, 0, {htonl(0xffffff00)}, {}} {
    entry.ifa_next = next;
    entry.ifa_name = const_cast<char*>(name);
    entry.ifa_flags = IFF_UP | IFF_RUNNING | flags;
    entry.ifa_addr = reinterpret_cast<sockaddr*>(&address);
    entry.ifa_netmask = reinterpret_cast<sockaddr*>(&netmask);
  }

  sockaddr_in address, netmask;
  ifaddrs entry{};
};

}  // namespace

extern "C" {

int getifaddrs(ifaddrs** list) noexcept {
  static MadeUpInterface eth1{"eth1", 0x0a000101, 0, nullptr};
  static MadeUpInterface eth0{"eth0", 0x0a000001, 0, &eth1.entry};
  static MadeUpInterface lo{"lo", 0x7f000001, IFF_LOOPBACK, &eth0.entry};
  *list = &lo.entry;
  return 0;
}

void freeifaddrs(ifaddrs* /*list*/) noexcept {}

int getaddrinfo(const char* /*name*/, const char* /*service*/, const addrinfo* /*hints*/,
                addrinfo** /*found*/) {
  return EAI_NONAME;
}

int socket(int /*domain*/, int /*type*/, int /*protocol*/) noexcept {
  errno = EPERM;
  return -1;
}

}  // extern "C"
