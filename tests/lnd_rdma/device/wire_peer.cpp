#include "wire_peer.hpp"

#include "lnet/wire/ping_buffer.hpp"

namespace verbs_test {
namespace {

constexpr uint32_t o2ib_magic = 0x0be91b91;
constexpr uint16_t o2ib_version = 0x12;
constexpr size_t ping_slot = 62;
constexpr size_t send_slot = 63;

bool is_ping(const Message& message) {
  return message.get(field::kind) == Kind::immediate && message.get(field::lnet_type) == 2 &&
         message.get(Field<uint64_t>{96}) == ulnet::wire::ping_match_bits;
}

}  // namespace

Sink Sink::in(const Message& message) {
  const size_t start = message.get(field::kind) == Kind::put_ack ? 64 : 128;
  REQUIRE(message.get(Field<uint32_t>{start + 4}) == 1);
  const bool has_trailer = message.get(field::size) >= start + 24;
  return {.key = message.get(Field<uint32_t>{start}),
          .size = message.get(Field<uint32_t>{start + 8}),
          .address = message.get(Field<uint64_t>{start + 12}),
          .may_invalidate = has_trailer && (message.get(Field<uint32_t>{start + 20}) & 1) != 0};
}

void Sink::write_to(Message& message, size_t offset) const {
  message.set(Field<uint32_t>{offset}, key).set(Field<uint32_t>{offset + 4}, 1);
  message.set(Field<uint32_t>{offset + 8}, size).set(Field<uint64_t>{offset + 12}, address);
  if (may_invalidate) message.set(Field<uint32_t>{offset + 20}, 1);
  message.set(field::size, static_cast<uint32_t>(message.bytes.size()));
}

WirePeer::WirePeer(Rig& rig, Station& station, size_t address_index)
    : endpoint(rig.bed.address(address_index), [&rig] { rig.turn(); }),
      rig_(rig),
      station_(station),
      nid_(*ulnet::Nid::parse(rig.bed.address(address_index) + "@o2ib")) {}

Message WirePeer::message(Kind kind, size_t size) const {
  Message message{Bytes(size)};
  message.set(field::magic, o2ib_magic).set(field::version, o2ib_version).set(field::kind, kind);
  message.set(field::size, static_cast<uint32_t>(size));
  message.set(field::source_nid, nid_.nid4()).set(field::source_stamp, stamp);
  message.set(field::destination_nid, station_.nid().nid4());
  return message.set(field::destination_stamp, station_stamp);
}

Message WirePeer::handshake(Kind kind) const {
  return message(kind, 56)
      .set(field::queue_depth, queue_depth)
      .set(field::max_fragments, 257)
      .set(field::max_message, 4096);
}

Message WirePeer::refusal(Refusal reason) const {
  Message message;
  message.set(field::magic, o2ib_magic).set(field::version, o2ib_version);
  message.set(field::refusal, reason).set(field::refusal_stamp, stamp);
  message.set(field::refusal_queue_depth, queue_depth).set(field::refusal_max_fragments, 256);
  return message.set(Field<uint32_t>{20}, 4096);
}

Message WirePeer::with_put_header(Message message, uint64_t match_bits, uint32_t size) const {
  constexpr uint64_t no_ack = ~uint64_t{0};
  message.set(Field<uint64_t>{48}, station_.nid().nid4()).set(Field<uint64_t>{56}, nid_.nid4());
  message.set(Field<uint32_t>{64}, ulnet::lustre_pid).set(Field<uint32_t>{68}, ulnet::lustre_pid);
  message.set(field::lnet_type, 1).set(field::lnet_payload_bytes, size);
  message.set(Field<uint64_t>{80}, no_ack).set(Field<uint64_t>{88}, no_ack);
  return message.set(Field<uint64_t>{96}, match_bits).set(Field<uint32_t>{112}, test_portal);
}

Message WirePeer::immediate_put(uint64_t match_bits, const Bytes& payload) const {
  Message put = with_put_header(message(Kind::immediate, 120 + payload.size()), match_bits,
                                static_cast<uint32_t>(payload.size()));
  std::copy(payload.begin(), payload.end(), put.bytes.begin() + 120);
  return put;
}

Message WirePeer::put_request(uint64_t match_bits, uint32_t size) const {
  return with_put_header(message(Kind::put_req, 128), match_bits, size)
      .set(field::request_cookie, match_bits);
}

Message WirePeer::done(Kind kind, uint64_t cookie, int32_t status) const {
  return message(kind, 60).set(field::reply_cookie, cookie).set(field::status, status);
}

void WirePeer::post_receives() {
  inbox_.clear();
  for (size_t slot = 0; slot < 2 * queue_depth + 2; ++slot) endpoint.post_receive(slot);
}

CmNotice WirePeer::dial(const Message& request) {
  endpoint.close();
  const std::string station = to_string(station_.nid());
  endpoint.prepare(station.substr(0, station.find('@')), service_port);
  post_receives();
  endpoint.connect(request.bytes);
  CmNotice answer = endpoint.await_event();
  if (answer.type == RDMA_CM_EVENT_ESTABLISHED) {
    station_stamp = Message{answer.private_data}.get(field::source_stamp);
  }
  return answer;
}

void WirePeer::open(std::optional<uint32_t> features) {
  constexpr uint8_t offer = 0x55;
  const CmNotice answer = dial(handshake().set(field::credits, features ? offer : 0));
  REQUIRE(answer.type == RDMA_CM_EVENT_ESTABLISHED);
  if (!features) return;
  REQUIRE(Message{answer.private_data}.get(field::size) == 72);
  Message confirmation = message(Kind::noop, 64);
  confirmation.set(Field<uint32_t>{48}, 0x584e4c55).set(Field<uint16_t>{52}, 16 << 8 | 1);
  REQUIRE(send(confirmation.set(Field<uint32_t>{56}, *features)) == IBV_WC_SUCCESS);
}

Message WirePeer::await_request() {
  Message request{endpoint.await_request().private_data};
  station_stamp = request.get(field::source_stamp);
  return request;
}

void WirePeer::accept(const Message& answer) {
  post_receives();
  endpoint.accept(answer.bytes);
}

// A node pings a peer before its first request to it.
void WirePeer::answer_ping(const Message& ping) {
  Message reply = immediate_put(0, ulnet::wire::encode_ping_buffer({.entries = {{nid_}}}));
  reply.set(field::lnet_type, 3).set(field::credits, 1);
  for (const Field<uint64_t> handle : {Field<uint64_t>{80}, Field<uint64_t>{88}}) {
    reply.set(handle, ping.get(handle));
  }
  std::copy(reply.bytes.begin(), reply.bytes.end(), endpoint.slot(ping_slot).data());
  ibv_send_wr request = send_request();
  request.wr_id = ping_slot;
  REQUIRE(endpoint.post(request, {endpoint.entry(ping_slot, reply.bytes.size())}) == 0);
}

void WirePeer::poll() {
  while (const auto completion = endpoint.poll_completion()) {
    if (completion->wr_id == send_slot) {
      send_status_ = completion->status;
    } else if (completion->status == IBV_WC_SUCCESS && completion->wr_id != ping_slot) {
      const auto bytes = endpoint.slot(completion->wr_id).first(completion->byte_len);
      const Message arrived{{bytes.begin(), bytes.end()}};
      credits_returned += arrived.get(field::credits);
      if (completion->invalidated_rkey != 0) ++invalidations_seen;
      endpoint.post_receive(completion->wr_id);
      if (is_ping(arrived)) {
        answer_ping(arrived);
      } else {
        inbox_.push_back(arrived);
      }
    }
  }
}

ibv_wc_status WirePeer::complete(const ibv_send_wr& request, size_t slot, const Bytes& data) {
  std::copy(data.begin(), data.end(), endpoint.slot(slot).data());
  ibv_send_wr marked = request;
  marked.wr_id = send_slot;
  send_status_.reset();
  REQUIRE(endpoint.post(marked, {endpoint.entry(slot, data.size())}) == 0);
  rig_.until("the peer's send complete", [&] {
    poll();
    return send_status_.has_value();
  });
  return *send_status_;
}

ibv_wc_status WirePeer::send(const Message& message, std::optional<uint32_t> invalidated_key) {
  return complete(invalidated_key ? invalidating_request(IBV_WR_SEND_WITH_INV, *invalidated_key)
                                  : send_request(),
                  send_slot, message.bytes);
}

ibv_wc_status WirePeer::write(const Sink& sink, const Bytes& data) {
  return complete(write_request(sink.address, sink.key), data_slot, data);
}

bool WirePeer::has_message() {
  poll();
  std::erase_if(inbox_, [](const Message& held) { return held.get(field::kind) == Kind::noop; });
  return !inbox_.empty();
}

Message WirePeer::receive(Kind kind) {
  rig_.until("a message reach the peer", [&] {
    poll();
    return kind == Kind::noop ? !inbox_.empty() : has_message();
  });
  Message next = std::move(inbox_.front());
  inbox_.pop_front();
  REQUIRE(static_cast<int>(next.get(field::kind)) == static_cast<int>(kind));
  return next;
}

void WirePeer::await_disconnect() {
  REQUIRE(endpoint.await_event().type == RDMA_CM_EVENT_DISCONNECTED);
  endpoint.close();
}

void WireRig::check_still_serving() {
  constexpr uint64_t bits = 0x5e12e;
  const Fragments room = whole(station.pool_memory(100));
  Tracker& buffer = attach(station, bits, room);
  peer.open();
  REQUIRE(peer.send(peer.immediate_put(bits, pattern(100, 1))) == IBV_WC_SUCCESS);
  CHECK(finish(buffer) == Errc::ok);
  CHECK(contents(room) == pattern(100, 1));
}

}  // namespace verbs_test
