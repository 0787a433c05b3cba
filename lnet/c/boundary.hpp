// What every C call does at the edge: turns errors and exceptions into codes, and C's structs
// into C++'s.
#pragma once

#include <ulnet/ulnet.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <span>

#include <ulnet/portals.hpp>
#include <ulnet/statistics.hpp>

namespace ulnet::c {

inline int to_status(Errc code) { return -static_cast<int>(code); }

// Keeps the text for ulnet_last_error(), without allocating, and returns the C code.
int report(Errc code, std::string_view text = {}) noexcept;

template <class T>
int status_of(const Result<T>& result) {
  return result ? 0 : report(result.code(), result.error().detail);
}

// For a call that makes an id, which the caller may not want.
template <class Id>
int status_of(const Result<Id>& result, std::uint64_t* id) {
  if (result && id != nullptr) *id = static_cast<std::uint64_t>(*result);
  return status_of(result);
}

// Only inside a catch block.
int report_exception() noexcept;

template <class Body>
int guarded(Body&& body) noexcept {
  try {
    return body();
  } catch (...) {
    return report_exception();
  }
}

// A pointer that the caller has to give.
struct Required {
  template <class T>
  Required(const char* its_name, T* pointer) : name(its_name), given(pointer != nullptr) {}
  // A list may be null if it is empty.
  Required(const char* its_name, const void* list, std::size_t count)
      : name(its_name), given(list != nullptr || count == 0) {}

  const char* name;
  bool given;
};

int report_null(const char* name) noexcept;

inline int check_given(std::initializer_list<Required> pointers) noexcept {
  for (const Required& pointer : pointers) {
    if (!pointer.given) [[unlikely]] {
      return report_null(pointer.name);
    }
  }
  return 0;
}

template <class Body>
int guarded(std::initializer_list<Required> pointers, Body&& body) noexcept {
  if (const int status = check_given(pointers)) return status;
  return guarded(body);
}

int check_struct(const void* given, std::size_t first_size, std::size_t known_size);
int check_flags(std::uint32_t flags, std::uint32_t known);
int read_counter(const Counters& counters, const char* name, std::uint64_t* value);

// Where each struct ended in its first release. These stay as they are when it grows.
constexpr std::size_t first_size(const ulnet_node_options& given) {
  return offsetof(ulnet_node_options, driver_modules) + sizeof given.driver_modules;
}
constexpr std::size_t first_size(const ulnet_buffer& given) {
  return offsetof(ulnet_buffer, context) + sizeof given.context;
}
constexpr std::size_t first_size(const ulnet_operation& given) {
  return offsetof(ulnet_operation, context) + sizeof given.context;
}
constexpr std::size_t first_size(const ulnet_call& given) {
  return offsetof(ulnet_call, timeout_ns) + sizeof given.timeout_ns;
}
constexpr std::size_t first_size(const ulnet_client_options& given) {
  return offsetof(ulnet_client_options, slow_call_ns) + sizeof given.slow_call_ns;
}
constexpr std::size_t first_size(const ulnet_service_options& given) {
  return offsetof(ulnet_service_options, history_bytes) + sizeof given.history_bytes;
}

// Copies a struct from a caller that may have been built against another release.
template <class Struct>
int read_struct(const Struct* given, Struct& copy) {
  // Padding is not zeroed reliably, so a later member could not be put there.
  static_assert(std::has_unique_object_representations_v<Struct>);
  if (given->struct_size == sizeof(Struct)) [[likely]] {
    copy = *given;
    return 0;
  }
  if (const int status = check_struct(given, first_size(copy), sizeof(Struct))) return status;
  copy = {};
  std::memcpy(&copy, given, std::min(given->struct_size, sizeof(Struct)));
  return 0;
}

inline Result<Nid> from_c(const ulnet_nid& nid) {
  const auto bytes = std::to_array(nid.bytes);
  return bytes == Nid::Bytes{} ? Nid{} : Nid::from_bytes(bytes);
}

inline Result<ProcessId> from_c(const ulnet_process& process) {
  const auto nid = from_c(process.nid);
  if (!nid) return nid.error();
  if (process.pid != 0) return ProcessId{*nid, process.pid};
  return nid->is_any() ? ProcessId::any() : ProcessId{*nid};
}

inline ulnet_nid to_c(const Nid& nid) {
  ulnet_nid copy{};
  if (!nid.is_any()) std::memcpy(copy.bytes, nid.bytes().data(), sizeof copy.bytes);
  return copy;
}

inline ulnet_process to_c(const ProcessId& id) { return {to_c(id.nid), id.pid}; }

inline std::span<const Fragment> as_fragments(const iovec* list, std::size_t count) {
  static_assert(sizeof(iovec) == sizeof(Fragment) &&
                offsetof(iovec, iov_len) == offsetof(Fragment, size));
  return {reinterpret_cast<const Fragment*>(list), count};
}

inline std::uint64_t to_user_data(void* context) {
  return reinterpret_cast<std::uintptr_t>(context);
}
inline void* to_context(std::uint64_t user_data) {
  return reinterpret_cast<void*>(static_cast<std::uintptr_t>(user_data));
}

}  // namespace ulnet::c
