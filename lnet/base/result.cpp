#include <ulnet/result.hpp>

#include <array>
#include <cerrno>
#include <cstring>

#include <ulnet/support/errno_range.hpp>

namespace ulnet {

std::string_view to_string(Errc code) {
  switch (code) {
    // clang-format off
    case Errc::ok: return "success";
    case Errc::not_permitted: return "not permitted";
    case Errc::not_found: return "not found";
    case Errc::io_error: return "input/output error";
    case Errc::no_memory: return "out of memory";
    case Errc::permission_denied: return "permission denied";
    case Errc::bad_address: return "a buffer is not accessible (unmapped, protected, or beyond the end of its file)";
    case Errc::busy: return "busy";
    case Errc::exists: return "already exists";
    case Errc::no_device: return "no such device";
    case Errc::invalid_argument: return "invalid argument";
    case Errc::limit_reached: return "limit reached";
    case Errc::no_service: return "no such service";
    case Errc::no_match: return "no buffer matched";
    case Errc::protocol_error: return "protocol error";
    case Errc::truncated: return "message cut short";
    case Errc::corrupt: return "checksum mismatch";
    case Errc::too_large: return "too large";
    case Errc::not_supported: return "not supported";
    case Errc::address_in_use: return "address in use";
    case Errc::network_down: return "network is down";
    case Errc::no_route: return "no route to the network";
    case Errc::connection_lost: return "connection lost";
    case Errc::shut_down: return "node is shutting down";
    case Errc::timed_out: return "timed out";
    case Errc::connection_refused: return "connection refused";
    case Errc::unreachable: return "host unreachable";
    case Errc::cancelled: return "cancelled";
      // clang-format on
  }
  // The C library uses the buffer only for a number that it has no lasting text for.
  std::array<char, 1> unused{};
  const char* text = ::strerror_r(static_cast<int>(code), unused.data(), unused.size());
  return text == unused.data() ? "unknown error" : text;
}

Errc errc_from_errno(int errno_value) {
  switch (errno_value) {
    // clang-format off
    case EPIPE: case ECONNABORTED: case ENOTCONN: case ENETRESET: return Errc::connection_lost;
    case ENFILE: return Errc::limit_reached;
    case ENOBUFS: return Errc::no_memory;
    case ENOSYS: case EAFNOSUPPORT: return Errc::not_supported;
    case EADDRNOTAVAIL: case ENXIO: return Errc::no_device;
    case EHOSTDOWN: return Errc::unreachable;
    default: break;
      // clang-format on
  }
  return exact_errc(errno_value);
}

}  // namespace ulnet
