#include "lnd_rdma/connect/anchor.hpp"

#include <arpa/inet.h>

#include <cerrno>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/verbs/sysfs.hpp"

namespace ulnet::rdma {
namespace {

constexpr std::string_view own_address_remedy =
    "Peers close the kernel's connections when another claims its NID, which breaks this host's "
    "Lustre mounts: give ulnet an address of its own";

Result<Owned<rdma_cm_id>> make_id(rdma_event_channel& channel) {
  rdma_cm_id* made = nullptr;
  if (::rdma_create_id(&channel, &made, nullptr, RDMA_PS_TCP) != 0) {
    return fail_errno(errno, "cannot make an rdma_cm id");
  }
  return Owned<rdma_cm_id>{made};
}

// An interface that only dials would not otherwise notice that its NID is the kernel's. Without
// privilege there is no telling which addresses the kernel has.
Result<void> keep_off_kernels_nid(rdma_event_channel& channel, const Shared& shared) {
  const Settings& settings = shared.settings;
  const bool nid_is_address =
      ntohl(settings.address.s_addr) == static_cast<std::uint32_t>(shared.nid.nid4());
  if (!nid_is_address || kernel_lnet_service() != settings.service) return {};
  const auto trial = make_id(channel);
  if (!trial) return trial.error();
  const int cause = bind_to(**trial, settings.address, settings.service);
  if (cause == EADDRINUSE && !settings.anonymous) {
    return fail(Errc::address_in_use,
                "{} is taken: ko2iblnd is loaded, and port {} of that address is in use. {}",
                shared.nid, settings.service, own_address_remedy);
  }
  if (cause == EADDRINUSE || cause == EACCES) {
    shared.host.log(LogLevel::warning,
                    fmt::format("ko2iblnd is loaded, and may have {} too. {}, or dial no kernel",
                                shared.nid, own_address_remedy));
  }
  return {};
}

Error cannot_listen(int cause, const Shared& shared) {
  const Settings& settings = shared.settings;
  const std::string where = to_text(socket_address(settings.address, settings.service));
  const bool beside_kernel = kernel_lnet_service() == settings.service;
  if (cause == EACCES) {
    return fail(Errc::permission_denied,
                "cannot listen on {} for RDMA: ports below 1024 need CAP_NET_BIND_SERVICE; or set "
                "another `service` on every node{}",
                where,
                beside_kernel ? fmt::format(". ko2iblnd is loaded, and may have this NID. {}",
                                            own_address_remedy)
                              : "");
  }
  if (beside_kernel) {
    return fail(Errc::address_in_use,
                "{} cannot listen on {} for RDMA: the port is in use, and ko2iblnd is loaded. {}",
                shared.nid, where, own_address_remedy);
  }
  return fail(Errc::address_in_use,
              "{} cannot listen on {} for RDMA: another interface or process does. One address "
              "and port serve one o2ib net; give each net its own address, or its own `service` "
              "on every node",
              shared.nid, where);
}

}  // namespace

sockaddr_in socket_address(in_addr address, std::uint16_t port) {
  return {AF_INET, htons(port), address, {}};
}

std::string to_text(const sockaddr_in& address) {
  char text[INET_ADDRSTRLEN];
  ::inet_ntop(AF_INET, &address.sin_addr, text, sizeof text);
  return address.sin_port == 0 ? text : fmt::format("{}:{}", text, ntohs(address.sin_port));
}

int bind_to(rdma_cm_id& cm_id, in_addr address, std::uint16_t port) {
  sockaddr_in source = socket_address(address, port);
  return ::rdma_bind_addr(&cm_id, reinterpret_cast<sockaddr*>(&source)) == 0 ? 0 : errno;
}

Result<Owned<rdma_cm_id>> bind_anchor(rdma_event_channel& channel, const Shared& shared) {
  const Settings& settings = shared.settings;
  if (!settings.listen) {
    if (auto apart = keep_off_kernels_nid(channel, shared); !apart) return apart.error();
  }
  auto anchor = make_id(channel);
  if (!anchor) return anchor;
  if (settings.tos) {  // On iWARP, accepted connections inherit it.
    auto tos = static_cast<std::uint8_t>(*settings.tos);
    if (::rdma_set_option(anchor->get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos) !=
        0) {
      return fail_errno(errno, "cannot set the type of service");
    }
  }

  const std::uint16_t port = settings.listen ? settings.service : 0;
  const int cause = bind_to(**anchor, settings.address, port);
  if (port != 0 && (cause == EACCES || cause == EADDRINUSE)) return cannot_listen(cause, shared);
  if (cause == ENODEV || cause == EADDRNOTAVAIL || (cause == 0 && (*anchor)->verbs == nullptr)) {
    return fail(Errc::no_device, "no RDMA device has the address {}",
                to_text(socket_address(settings.address, 0)));
  }
  if (cause != 0) {
    return fail_errno(cause, "cannot bind to {} for RDMA",
                      to_text(socket_address(settings.address, port)));
  }
  return anchor;
}

}  // namespace ulnet::rdma
