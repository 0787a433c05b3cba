// A peer that speaks o2iblnd byte by byte over plain verbs, and shares no code with the driver.
// It behaves as a kernel does unless a test makes it do otherwise.
#pragma once

#include <cstring>

#include "rig.hpp"

namespace verbs_test {

enum class Kind : uint8_t {
  connreq = 0xc0,
  connack = 0xc1,
  noop = 0xd0,
  immediate = 0xd1,
  put_req = 0xd2,
  put_nak = 0xd3,
  put_ack = 0xd4,
  put_done = 0xd5,
  get_req = 0xd6,
  get_done = 0xd7,
};

enum class Refusal : uint8_t {
  race = 1,
  no_resources = 2,
  fatal = 3,
  stale = 5,
  fragments = 6,
  queue_size = 7
};

// A field of a message: its type and offset.
template <typename T>
struct Field {
  size_t offset;
};

namespace field {
inline constexpr Field<uint32_t> magic{0};
inline constexpr Field<uint16_t> version{4};
inline constexpr Field<Kind> kind{6};
inline constexpr Field<uint8_t> credits{7};
inline constexpr Field<uint32_t> size{8};
inline constexpr Field<uint32_t> checksum{12};
inline constexpr Field<uint64_t> source_nid{16};
inline constexpr Field<uint64_t> source_stamp{24};
inline constexpr Field<uint64_t> destination_nid{32};
inline constexpr Field<uint64_t> destination_stamp{40};
inline constexpr Field<uint16_t> queue_depth{48};
inline constexpr Field<uint16_t> max_fragments{50};
inline constexpr Field<uint32_t> max_message{52};
inline constexpr Field<uint32_t> lnet_type{72};
inline constexpr Field<uint32_t> lnet_payload_bytes{76};
inline constexpr Field<uint64_t> request_cookie{120};  // PUT_REQ, GET_REQ.
inline constexpr Field<uint64_t> reply_cookie{48};     // PUT_ACK, NAK, DONE.
inline constexpr Field<int32_t> status{56};
inline constexpr Field<uint64_t> sink_cookie{56};  // PUT_ACK.
inline constexpr Field<Refusal> refusal{6};
inline constexpr Field<uint64_t> refusal_stamp{8};
inline constexpr Field<uint16_t> refusal_queue_depth{16};
inline constexpr Field<uint16_t> refusal_max_fragments{18};
}  // namespace field

// Little-endian, like the hosts that run these tests.
struct Message {
  template <typename T>
  T get(Field<T> field) const {
    REQUIRE(field.offset + sizeof(T) <= bytes.size());
    T value;
    std::memcpy(&value, bytes.data() + field.offset, sizeof value);
    return value;
  }
  template <typename T>
  Message& set(Field<T> field, std::type_identity_t<T> value) {
    bytes.resize(std::max(bytes.size(), field.offset + sizeof value));
    std::memcpy(bytes.data() + field.offset, &value, sizeof value);
    return *this;
  }

  Bytes bytes;
};

// The first fragment of a sink, as a PUT_ACK or GET_REQ describes it.
struct Sink {
  static Sink in(const Message& message);
  void write_to(Message& message, size_t offset) const;

  uint32_t key = 0;
  uint32_t size = 0;
  uint64_t address = 0;
  bool may_invalidate = false;
};

class WirePeer {
 public:
  static constexpr uint16_t queue_depth = 8;
  static constexpr uint32_t remote_invalidation = 1;  // Feature bit.
  static constexpr size_t data_slot = 32;             // It and the next 15 are free for bulk data.

  WirePeer(Rig& rig, Station& station, size_t address_index = 1);

  const ulnet::Nid& nid() const { return nid_; }

  Message message(Kind kind, size_t size) const;
  Message handshake(Kind kind = Kind::connreq) const;
  Message refusal(Refusal reason) const;
  // Both want no ACK.
  Message immediate_put(uint64_t match_bits, const Bytes& payload) const;
  Message put_request(uint64_t match_bits, uint32_t size) const;
  Message done(Kind kind, uint64_t cookie, int32_t status) const;

  // Returns the accept or the reject.
  CmNotice dial(const Message& request);
  // Dials, and with `features` negotiates the extension.
  void open(std::optional<uint32_t> features = std::nullopt);
  Message await_request();
  void accept(const Message& answer);

  // Each waits for its completion and returns the status.
  ibv_wc_status send(const Message& message,
                     std::optional<uint32_t> invalidated_key = std::nullopt);
  ibv_wc_status write(const Sink& sink, const Bytes& data);
  // The next message. Pings are answered on the way, and NOOPs skipped unless asked for.
  Message receive(Kind kind);
  bool has_message();
  // Waits for the station to close the connection.
  void await_disconnect();

  RawEndpoint endpoint;
  uint64_t stamp = 0x0006000000000001;
  uint64_t station_stamp = 0;
  unsigned credits_returned = 0;
  unsigned invalidations_seen = 0;

 private:
  Message with_put_header(Message message, uint64_t match_bits, uint32_t size) const;
  void post_receives();
  void poll();
  void answer_ping(const Message& ping);
  ibv_wc_status complete(const ibv_send_wr& request, size_t slot, const Bytes& data);

  Rig& rig_;
  Station& station_;
  ulnet::Nid nid_;
  std::deque<Message> inbox_;
  std::optional<ibv_wc_status> send_status_;
};

// A station on the testbed's first address, and a wire peer on its second.
struct WireRig : Rig {
  explicit WireRig(const std::string& profile, const Tunables& tunables = {})
      : Rig(profile), station(add(tunables)), peer(*this, station) {}

  // The peer connects anew, and the station takes its PUT.
  void check_still_serving();

  Station& station;
  WirePeer peer;
};

}  // namespace verbs_test
