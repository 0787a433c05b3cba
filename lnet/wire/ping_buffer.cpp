#include "lnet/wire/ping_buffer.hpp"

#include <algorithm>

#include <ulnet/support/bytes.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::wire {
namespace {

constexpr std::uint32_t ping_magic = 0x70696e67;

struct RawPingEntry {
  le64 nid;
  le32 status, total_bytes;
};

struct RawPingHead {
  le32 magic, features, pid, small_entries;
  RawPingEntry loopback;  // Its status is the sequence number.

  bool swapped() const { return magic != ping_magic; }
};
static_assert(sizeof(RawPingEntry) == 16 && sizeof(RawPingHead) == 32);

constexpr std::uint64_t trailer_magic = 0x31'2e'76'74'65'6e'6c'75;  // "ulnetv.1"
struct RawPingTrailer {
  le64 magic, instance;
};
static_assert(sizeof(RawPingTrailer) == ping_trailer_bytes);

constexpr std::uint64_t report_magic = 0x31'2e'72'74'65'6e'6c'75;  // "ulnetr.1"
struct RawPingReport {
  le64 magic, has_way_back, dropped;
  Nid::Bytes asked_at;
  le32 unused;
};
static_assert(sizeof(RawPingReport) == 48);
constexpr std::size_t report_offset = full_size_probe_bytes - sizeof(RawPingReport);

bool has_room_for_report(std::size_t all_bytes, std::size_t buffer_bytes) {
  return all_bytes == full_size_probe_bytes && buffer_bytes + ping_trailer_bytes <= report_offset;
}

constexpr std::size_t large_entry_bytes(std::size_t nid_size) { return (12 + nid_size + 3) & ~3U; }

// Appends the entries with large NIDs. One too long for any NID that we know is skipped.
Result<void> decode_large_entries(std::span<const std::byte> bytes, bool swapped,
                                  std::vector<PingBuffer::Entry>& entries) {
  while (!bytes.empty()) {
    const std::size_t nid_size = bytes.size() > 4 ? std::to_integer<std::size_t>(bytes[4]) : 0;
    if (large_entry_bytes(nid_size) > bytes.size()) {
      return fail(Errc::protocol_error, "the ping buffer ends inside an entry");
    }
    Nid::Bytes raw{};
    std::memcpy(raw.data(), bytes.data() + 4, std::min(raw.size(), 8 + nid_size));
    if (const auto nid = Nid::from_bytes(raw)) {
      entries.push_back({*nid, NiStatus{load<le32>(bytes).get(swapped)}});
    }
    bytes = bytes.subspan(large_entry_bytes(nid_size));
  }
  return {};
}

}  // namespace

std::vector<std::byte> encode_ping_buffer(const PingBuffer& buffer) {
  std::vector<std::byte> bytes(ping_buffer_capacity(buffer.entries.size()));
  std::size_t end = sizeof(RawPingHead);
  std::uint32_t small_entries = 1;
  for (const auto& entry : buffer.entries) {
    if (entry.nid.is_large()) continue;
    store(bytes, RawPingEntry{entry.nid.nid4(), static_cast<std::uint32_t>(entry.status), 0}, end);
    end += sizeof(RawPingEntry);
    ++small_entries;
  }
  auto features =
      buffer.features & ~(ping_feature::large_addresses | ping_feature::primary_is_large);
  for (const auto& entry : buffer.entries) {
    if (!entry.nid.is_large()) continue;
    features |= ping_feature::large_addresses;
    if (&entry == buffer.entries.data()) features |= ping_feature::primary_is_large;
    store<le32>(bytes, static_cast<std::uint32_t>(entry.status), end);
    store(bytes, entry.nid.bytes(), end + 4);
    end += large_entry_bytes(entry.nid.bytes()[0]);
  }
  const auto total =
      static_cast<std::uint32_t>((features & ping_feature::large_addresses) != 0 ? end : 0);
  store(bytes, RawPingHead{ping_magic,
                           features,
                           buffer.pid,
                           small_entries,
                           {Nid::loopback().nid4(), buffer.sequence, total}});
  if (buffer.instance != 0) {
    store(bytes, RawPingTrailer{trailer_magic, buffer.instance}, end);
    end += ping_trailer_bytes;
  }
  bytes.resize(end);
  return bytes;
}

void add_ping_report(std::span<std::byte> padded, const PingReport& report) {
  if (!has_room_for_report(padded.size(), *ping_buffer_length(padded))) return;
  store(padded,
        RawPingReport{report_magic, report.has_way_back ? 1U : 0U, report.dropped,
                      report.asked_at.bytes(), 0},
        report_offset);
}

Result<std::size_t> ping_buffer_length(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(RawPingHead)) {
    return fail(Errc::protocol_error, "a ping buffer of {} bytes is too short", bytes.size());
  }
  const auto head = load<RawPingHead>(bytes);
  const bool swapped = head.swapped();
  if (head.magic.get(swapped) != ping_magic) {
    return fail(Errc::protocol_error, "the ping buffer has magic {:#x}", head.magic.get(false));
  }
  const std::size_t small_bytes = 16 + std::size_t{16} * head.small_entries.get(swapped);
  const std::size_t length = (head.features.get(swapped) & ping_feature::large_addresses) != 0
                                 ? head.loopback.total_bytes.get(swapped) & ~3U
                                 : small_bytes;
  if (small_bytes < sizeof head || length < small_bytes ||
      head.loopback.nid.get(swapped) != Nid::loopback().nid4() ||
      (head.features.get(swapped) & ping_feature::ni_status) == 0) {
    return fail(Errc::protocol_error, "the ping buffer does not start as one must");
  }
  return length;
}

Result<PingBuffer> decode_ping_buffer(std::span<const std::byte> bytes, std::size_t max_entries) {
  const auto length = ping_buffer_length(bytes);
  if (!length) return length.error();
  const auto too_many = [&] {
    return fail(Errc::too_large, "the ping buffer lists more than {} interfaces", max_entries);
  };
  if (*length > ping_buffer_capacity(max_entries)) return too_many();
  if (*length > bytes.size()) {
    return fail(Errc::truncated, "got {} of the ping buffer's {} bytes", bytes.size(), *length);
  }
  const auto head = load<RawPingHead>(bytes);
  const bool swapped = head.swapped();
  PingBuffer buffer{head.features.get(swapped), head.pid.get(swapped),
                    head.loopback.status.get(swapped)};
  std::size_t at = sizeof head;
  for (std::uint32_t i = 1; i < head.small_entries.get(swapped); ++i, at += sizeof(RawPingEntry)) {
    const auto raw = load<RawPingEntry>(bytes, at);
    buffer.entries.push_back(
        {Nid::from_nid4(raw.nid.get(swapped)), NiStatus{raw.status.get(swapped)}});
  }
  auto& entries = buffer.entries;
  const auto small_count = entries.size();
  auto large = decode_large_entries(bytes.subspan(at, *length - at), swapped, entries);
  if (!large) return large.error();
  if (entries.size() > max_entries) return too_many();
  if (bytes.size() - *length >= ping_trailer_bytes) {
    const auto trailer = load<RawPingTrailer>(bytes, *length);
    if (trailer.magic == trailer_magic) buffer.instance = trailer.instance;
  }
  if (has_room_for_report(bytes.size(), *length)) {
    const auto raw = load<RawPingReport>(bytes, report_offset);
    const auto asked_at = Nid::from_bytes(raw.asked_at);
    if (raw.magic == report_magic && asked_at) {
      buffer.report = {raw.has_way_back != 0, raw.dropped, *asked_at};
    }
  }
  if (buffer.has(ping_feature::primary_is_large) && entries.size() > small_count) {
    const auto primary = entries.begin() + static_cast<std::ptrdiff_t>(small_count);
    std::rotate(entries.begin(), primary, primary + 1);
  }
  return buffer;
}

}  // namespace ulnet::wire
