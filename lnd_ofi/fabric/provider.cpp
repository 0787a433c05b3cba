#include "lnd_ofi/fabric/provider.hpp"

#include <netinet/in.h>
#include <rdma/fi_errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/memory.hpp>
#include <ulnet/support/bytes.hpp>
#include <ulnet/support/format.hpp>

#include "lnd_ofi/control/notice.hpp"

namespace ulnet::ofi {
namespace {

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

// Best first. shm reaches no other host, so it has to be asked for.
constexpr std::array preferred_providers{"efa", "cxi", "opx", "psm2", "verbs", "tcp"};

Info make_hints(const std::string& provider) {
  Info hints{fi_allocinfo(), fi_freeinfo};
  if (!hints) throw std::bad_alloc{};
  // No memory is ever open to a remote write, and frames carry their own order.
  hints->caps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_REMOTE_READ;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
  // efa would open all memory that is registered for sends to remote reads. cxi caches the keys
  // that it makes, so that one may outlive its transfer. Each has a mode that does without.
  if (provider == "efa") hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
  if (provider == "cxi") hints->domain_attr->mr_mode &= ~FI_MR_PROV_KEY;
  if (!provider.empty()) hints->fabric_attr->prov_name = ::strdup(provider.c_str());
  return hints;
}

Info query(const std::string& provider, const char* address) {
  const Info hints = make_hints(provider);
  if (address != nullptr) hints->addr_format = FI_SOCKADDR_IN;
  fi_info* list = nullptr;
  const auto version = std::min<std::uint32_t>(fi_version(), FI_VERSION(1, 18));
  fi_getinfo(version, address, nullptr, address != nullptr ? FI_SOURCE : 0, hints.get(), &list);
  return {list, fi_freeinfo};
}

bool has_ip_addresses(const fi_info& info) {
  return info.addr_format == FI_SOCKADDR || info.addr_format == FI_SOCKADDR_IN ||
         info.addr_format == FI_SOCKADDR_IN6 || info.addr_format == FI_SOCKADDR_IB;
}

bool is_of_this_host(const Nid& nid) {
  const auto own = lnd::host_addresses();
  return own && std::ranges::any_of(*own, [&](const auto& each) { return each.is(nid); });
}

bool is_loopback(const Nid& nid) { return nid.address()[0] == 127; }

// A loopback NID may stand for any address of this host.
bool is_socket_of(const Nid& nid, std::span<const std::byte> address) {
  if (address.size() != sizeof(sockaddr_in)) return false;
  const auto socket = load<sockaddr_in>(address);
  const Nid named{nid.net(), ntohl(socket.sin_addr.s_addr)};
  return socket.sin_family == AF_INET &&
         (named == nid || (is_loopback(nid) && is_of_this_host(named)));
}

bool suits(const fi_info& info, const Settings& settings) {
  const std::string_view name = info.fabric_attr->prov_name;
  // ofi_rxd emulates reliability over datagrams, and efa-direct sends only one packet at a time.
  const bool is_second_best = name.ends_with(";ofi_rxd") && name != settings.provider;
  return !is_second_best && std::string_view{info.fabric_attr->name} != "efa-direct" &&
         info.ep_attr->max_msg_size >= max_message_bytes && info.domain_attr->mr_key_size <= 8 &&
         (settings.domain.empty() || settings.domain == info.domain_attr->name) &&
         (!has_ip_addresses(info) ||
          is_socket_of(settings.nid, {static_cast<std::byte*>(info.src_addr), info.src_addrlen}));
}

// A provider with IP addresses is bound to the NID's. The others have addresses of their own.
Info find(const std::string& provider, const Settings& settings) {
  Info list = query(provider, nullptr);
  // No RDMA device has a loopback address, so a NID with one that asks for verbs gets the first.
  const bool takes_any_address = is_loopback(settings.nid) && provider.starts_with("verbs");
  if (takes_any_address && settings.provider.empty()) list.reset();
  if (list && has_ip_addresses(*list) && !takes_any_address) {
    list = query(provider, lnd::address_text(settings.nid).c_str());
  }
  const fi_info* best = nullptr;
  for (const fi_info* each = list.get(); each != nullptr; each = each->next) {
    // A provider's own reliable endpoint is thinner than ofi_rxm over that provider.
    const auto is_exact = [&](const fi_info* info) {
      return provider == info->fabric_attr->prov_name;
    };
    if (suits(*each, settings) && (best == nullptr || (is_exact(each) && !is_exact(best)))) {
      best = each;
    }
  }
  return {best != nullptr ? fi_dupinfo(best) : nullptr, fi_freeinfo};
}

Error no_provider(const Settings& settings) {
  std::set<std::string> offered;
  const Info list = query("", nullptr);
  for (const fi_info* each = list.get(); each != nullptr; each = each->next) {
    const std::string_view name = each->fabric_attr->prov_name;
    if (name.ends_with(";ofi_rxd")) continue;
    offered.insert(fmt::format("{} ({})", name.substr(0, name.find(';')), each->domain_attr->name));
  }
  return fail(Errc::no_device,
              "libfabric {}.{} has no provider{}{} with reliable datagrams and RMA for {}; its "
              "providers (and domains) here are: {}",
              FI_MAJOR(fi_version()), FI_MINOR(fi_version()),
              settings.provider.empty() ? "" : " '" + settings.provider + "'",
              settings.domain.empty() ? "" : " on the domain '" + settings.domain + "'",
              settings.nid, offered.empty() ? "none" : fmt::to_string(fmt::join(offered, ", ")));
}

// The layout of shm's queues changes from release to release. Its peers open each other's files,
// and read each other's memory by PID.
std::string shm_protocol() {
  struct stat pids {
  }, folder{};
  ::stat("/proc/self/ns/pid", &pids);
  ::stat("/dev/shm", &folder);
  return fmt::format("shm {}.{} uid {} pid {:x} fs {:x}", FI_MAJOR(fi_version()),
                     FI_MINOR(fi_version()), ::geteuid(), pids.st_ino, folder.st_dev);
}

}  // namespace

Result<Provider> Provider::choose(const Settings& settings) {
  Info info{nullptr, fi_freeinfo};
  if (!settings.provider.empty()) info = find(settings.provider, settings);
  for (const char* each : preferred_providers) {
    if (!info && settings.provider.empty()) info = find(each, settings);
  }
  if (!info) return no_provider(settings);

  Provider provider;
  provider.name = provider.protocol = info->fabric_attr->prov_name;
  provider.is_shm = provider.name == "shm";
  provider.frame_bytes = max_frame_bytes;
  // Before 1.18 these free a half-received read twice when its connection ends, and crash.
  const bool is_tcp = provider.name.starts_with("tcp") || provider.name.starts_with("net");
  provider.can_read = !is_tcp || fi_version() >= FI_VERSION(1, 18);
  if (provider.is_shm) {
    provider.protocol = shm_protocol();
    // Otherwise the peer's process would copy to and from this one's memory, at any later time.
    provider.frame_bytes = std::min(max_frame_bytes, info->tx_attr->inject_size);
    info->tx_attr->msg_order = 0;
    info->domain_attr->mr_mode |= FI_MR_VIRT_ADDR;
  }
  provider.protocol.resize(std::min(provider.protocol.size(), max_protocol_bytes));
  provider.info = std::move(info);
  return provider;
}

bool Provider::is_address_of(const Nid& peer, const std::string& address,
                             std::size_t own_bytes) const {
  if (has_ip_addresses(*info)) return is_socket_of(peer, std::as_bytes(std::span{address}));
  if (info->addr_format != FI_ADDR_STR) return address.size() == own_bytes;
  if (address.empty() || address.find('\0') != address.size() - 1) return false;
  constexpr std::string_view prefix = "fi_shm://";
  if (!is_shm) return true;
  // The provider crashes on a file that it may not open.
  struct stat file {};
  return address.starts_with(prefix) && is_of_this_host(peer) &&
         address.find_first_not_of("0123456789:", prefix.size()) == address.size() - 1 &&
         ::stat(("/dev/shm/" + address.substr(prefix.size())).c_str(), &file) == 0 &&
         file.st_uid == ::geteuid();
}

Error fabric_error(std::string_view call, long result) {
  const int code = static_cast<int>(-result);
  return fail(code < FI_ERRNO_OFFSET ? errc_from_errno(code) : Errc::io_error, "{}: {}", call,
              fi_strerror(code));
}

}  // namespace ulnet::ofi
