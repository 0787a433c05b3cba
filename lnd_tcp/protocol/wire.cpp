#include "lnd_tcp/protocol/wire.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::tcp {
namespace {

constexpr std::size_t max_hello_addresses = 16;

constexpr std::size_t nid_bytes(bool large) { return large ? sizeof(Nid::Bytes) : 8; }
constexpr std::size_t fixed_hello_bytes(std::uint32_t version) {
  return 40 + 2 * nid_bytes(version == 4);
}

template <class T>
void append_field(Bytes& out, const T& value) {
  out.resize(out.size() + sizeof value);
  store(out, value, out.size() - sizeof value);
}

void append_nid(Bytes& out, const Nid& nid, bool large) {
  large ? append_field(out, nid.bytes()) : append_field<le64>(out, nid.nid4());
}

// Reads the fields of a handshake message in turn, in the byte order of its magic.
class FieldReader {
 public:
  FieldReader(std::span<const std::byte> bytes, std::uint32_t magic)
      : bytes_(bytes), swapped_(load<le32>(bytes).get(true) == magic) {}

  bool swapped() const { return swapped_; }
  bool at_end() const { return bytes_.empty(); }
  std::uint32_t u32() { return take<le32>().get(swapped_); }
  std::uint64_t u64() { return take<le64>().get(swapped_); }
  Result<Nid> nid(bool large) {
    if (large) return Nid::from_bytes(take<Nid::Bytes>());
    return Nid::from_nid4(u64());
  }

 private:
  template <class T>
  T take() {
    const auto value = load<T>(bytes_);
    bytes_ = bytes_.subspan(sizeof value);
    return value;
  }

  std::span<const std::byte> bytes_;
  bool swapped_;
};

bool has_magic(std::span<const std::byte> bytes, std::uint32_t magic) {
  return FieldReader{bytes, magic}.u32() == magic;
}

}  // namespace

void append(Bytes& out, const AcceptorRequest& request) {
  append_field<le32>(out, acceptor_magic);
  append_field<le32>(out, request.version);
  append_nid(out, request.target, request.version == 2);
}

void append(Bytes& out, const Hello& hello) {
  append_field<le32>(out, hello_magic);
  append_field<le32>(out, hello.version);
  append_nid(out, hello.source.nid, hello.version == 4);
  append_nid(out, hello.destination.nid, hello.version == 4);
  append_field<le32>(out, hello.source.pid);
  append_field<le32>(out, hello.destination.pid);
  append_field<le64>(out, hello.source_incarnation);
  append_field<le64>(out, hello.destination_incarnation);
  append_field<le32>(out, static_cast<std::uint32_t>(hello.type));
  append_field<le32>(out, 0);
}

Result<std::size_t> acceptor_request_length(std::span<const std::byte> start) {
  if (start.size() < preamble_bytes) return preamble_bytes;
  if (has_magic(start, hello_magic)) {
    return fail(Errc::not_supported, "it sent a HELLO with no acceptor request before it");
  }
  FieldReader fields{start, acceptor_magic};
  if (const auto magic = fields.u32(); magic != acceptor_magic) {
    return fail(Errc::protocol_error, "it does not speak LNet (magic {:#010x})", magic);
  }
  const auto version = fields.u32();
  if (version != 1 && version != 2) {
    return fail(Errc::not_supported, "its acceptor request has version {}, not 1 or 2", version);
  }
  return preamble_bytes + nid_bytes(version == 2);
}

Result<AcceptorRequest> decode_acceptor_request(std::span<const std::byte> bytes) {
  const auto length = acceptor_request_length(bytes);
  if (!length) return length.error();
  if (*length != bytes.size()) return Errc::truncated;
  FieldReader fields{bytes, acceptor_magic};
  fields.u32();
  const auto version = fields.u32();
  const auto target = fields.nid(version == 2);
  if (!target) return fail(Errc::protocol_error, "its acceptor request has a malformed NID");
  return AcceptorRequest{version, *target};
}

Result<std::size_t> hello_length(std::span<const std::byte> start) {
  if (start.size() < preamble_bytes) return preamble_bytes;
  if (has_magic(start, acceptor_magic)) {
    return fail(Errc::protocol_error, "it refused the version of our acceptor request");
  }
  FieldReader fields{start, hello_magic};
  const auto magic = fields.u32();
  const bool version1 = has_magic(start, version1_magic);
  if (magic != hello_magic && !version1) {
    return fail(Errc::protocol_error, "it does not speak LNet (magic {:#010x})", magic);
  }
  const auto version = version1 ? 1 : fields.u32();
  if (version < oldest_version || version > newest_version) {
    return fail(Errc::not_supported, "it speaks socklnd version {}, and we speak {} to {}", version,
                oldest_version, newest_version);
  }
  const std::size_t fixed = fixed_hello_bytes(version);
  if (version == 4 || start.size() < fixed) return fixed;
  const std::size_t addresses = load<le32>(start, fixed - 4).get(fields.swapped());
  if (addresses > max_hello_addresses) {
    return fail(Errc::protocol_error, "its HELLO lists {} addresses, and the limit is {}",
                addresses, max_hello_addresses);
  }
  return fixed + 4 * addresses;
}

Result<Hello> decode_hello(std::span<const std::byte> bytes) {
  const auto length = hello_length(bytes);
  if (!length) return length.error();
  if (*length != bytes.size()) return Errc::truncated;
  FieldReader fields{bytes, hello_magic};
  fields.u32();
  Hello hello{.version = fields.u32(), .swapped = fields.swapped()};
  const auto source = fields.nid(hello.version == 4);
  const auto destination = fields.nid(hello.version == 4);
  if (!source || source->is_any()) return fail(Errc::protocol_error, "its HELLO names no NID");
  hello.source = {*source, fields.u32()};
  hello.destination = {destination ? *destination : Nid{}, fields.u32()};
  hello.source_incarnation = fields.u64();
  hello.destination_incarnation = fields.u64();
  hello.type = static_cast<ConnectionType>(fields.u32());
  fields.u32();
  while (!fields.at_end()) {
    if (fields.u32() == 0) return fail(Errc::protocol_error, "its HELLO lists a zero address");
  }
  return hello;
}

}  // namespace ulnet::tcp
