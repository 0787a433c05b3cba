#include "lnet/c/boundary.hpp"

#include <cstdio>
#include <new>
#include <stdexcept>

#include <ulnet/address.hpp>

namespace ulnet::c {
namespace {

// Like errno. Its size is fixed so that running out of memory can be reported.
thread_local char last_error[2048];

// No struct will grow this far; a larger size is a member that was never set.
constexpr std::size_t max_struct_bytes = 4096;

int copy_out(const std::string& text, char* out, std::size_t size_bytes) {
  if (text.size() >= size_bytes) return report(Errc::too_large, "the text does not fit");
  std::memcpy(out, text.c_str(), text.size() + 1);
  return 0;
}

template <class Address, class Out>
int parse_into(const char* text, const char* name, Out* out) {
  return guarded({{"text", text}, {name, out}}, [&] {
    const auto parsed = Address::parse(text);
    if (parsed) *out = to_c(*parsed);
    return status_of(parsed);
  });
}

template <class Address>
int format_into(const char* name, const Address* address, char* text, std::size_t size_bytes) {
  return guarded({{name, address}, {"text", text}}, [&] {
    const auto checked = from_c(*address);
    return checked ? copy_out(to_string(*checked), text, size_bytes) : status_of(checked);
  });
}

}  // namespace

int report(Errc code, std::string_view text) noexcept {
  if (text.empty()) text = to_string(code);
  last_error[text.copy(last_error, sizeof last_error - 1)] = '\0';
  return to_status(code);
}

int report_null(const char* name) noexcept {
  std::snprintf(last_error, sizeof last_error, "'%s' is null", name);
  return to_status(Errc::invalid_argument);
}

int report_exception() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return report(Errc::no_memory);
  } catch (const std::length_error&) {
    return report(Errc::no_memory);
  } catch (const std::exception& error) {
    return report(Errc::io_error, error.what());
  } catch (...) {
    return report(Errc::io_error, "a callback threw an exception");
  }
}

int check_struct(const void* given, std::size_t first_size, std::size_t known_size) {
  std::size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size < first_size || size > max_struct_bytes) {
    return report(Errc::invalid_argument, "struct_size must be the sizeof its struct");
  }
  const auto* bytes = static_cast<const char*>(given);
  if (std::any_of(bytes + std::min(size, known_size), bytes + size,
                  [](char byte) { return byte != 0; })) {
    return report(Errc::not_supported, "a member is set that needs a later release of ulnet");
  }
  return 0;
}

int check_flags(std::uint32_t flags, std::uint32_t known) {
  return (flags & ~known) == 0
             ? 0
             : report(Errc::not_supported, "a flag is set that this call does not know");
}

int read_counter(const Counters& counters, const char* name, std::uint64_t* value) {
  const auto found = counters.find(name);
  if (found == counters.end()) {
    return report(Errc::not_found, "there is no counter '" + std::string{name} + "'");
  }
  *value = found->second;
  return 0;
}

}  // namespace ulnet::c

const char* ulnet_last_error() { return ulnet::c::last_error; }

const char* ulnet_strerror(int status) {
  // Each text is a whole C string, so it ends in a NUL.
  return to_string(static_cast<ulnet::Errc>(0U - static_cast<unsigned>(status))).data();
}

int ulnet_nid_parse(const char* text, ulnet_nid* nid) {
  return ulnet::c::parse_into<ulnet::Nid>(text, "nid", nid);
}

int ulnet_process_parse(const char* text, ulnet_process* process) {
  return ulnet::c::parse_into<ulnet::ProcessId>(text, "process", process);
}

int ulnet_resolve(const char* host, ulnet_nid* nid) {
  return ulnet::c::guarded({{"host", host}, {"nid", nid}}, [&] {
    const auto resolved = ulnet::resolve(host);
    if (resolved) *nid = ulnet::c::to_c(*resolved);
    return ulnet::c::status_of(resolved);
  });
}

int ulnet_nid_format(const ulnet_nid* nid, char* text, size_t size_bytes) {
  return ulnet::c::format_into("nid", nid, text, size_bytes);
}

int ulnet_process_format(const ulnet_process* process, char* text, size_t size_bytes) {
  return ulnet::c::format_into("process", process, text, size_bytes);
}
