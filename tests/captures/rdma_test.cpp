#include "lnd_rdma/wire/codec.hpp"
#include "lnd_rdma/wire/handshake.hpp"
#include "tests/captures/capture.hpp"

namespace ulnet::captures {
namespace {

// Of RoCE packets, and of the connection manager's datagrams in them.
enum Opcode : unsigned {
  send_first = 0,
  send_middle = 1,
  send_last = 2,
  send_only = 4,
  datagram = 100
};
constexpr std::size_t transport_header_bytes = 12, trailer_bytes = 4;
constexpr std::size_t attribute_offset = 8 + 17, body_offset = 8 + 24;
constexpr std::byte connect_request{0x10}, connect_reply{0x13};
constexpr std::size_t request_data_offset = 140 + 36, reply_data_offset = 36;

void check_private_data(std::span<const std::byte> data, Counts& counts) {
  rdma::Hello hello;
  REQUIRE(rdma::decode_hello(data, hello) == nullptr);
  const Bytes again = rdma::encode_hello(hello);
  CHECK(again == Bytes(data.begin(), data.begin() + std::ssize(again)));
  ++counts[hello.type == rdma::FrameType::connection_request ? "CONNREQ" : "CONNACK"];
}

void check_rdma_message(const Bytes& bytes, Counts& counts) {
  using rdma::FrameType;
  rdma::Common common;
  REQUIRE(rdma::decode_common(bytes, common) == nullptr);
  rdma::Frame frame;
  REQUIRE(rdma::Codec{common.envelope.reversed()}.decode(bytes, frame) == nullptr);

  const rdma::Codec codec{common.envelope};
  Bytes again(rdma::max_frame_bytes);
  const rdma::Codec::Out out{again};
  const auto encoded_as = [&](const char* name, std::size_t size) {
    ++counts[name];
    again.resize(size);
  };
  if (frame.type == FrameType::noop) {
    encoded_as("NOOP", codec.noop(out, frame.credits));
  } else if (frame.type == FrameType::immediate) {
    encoded_as("IMMEDIATE", codec.immediate(out, frame.credits, frame.header));
    again.insert(again.end(), frame.payload.begin(), frame.payload.end());
    check_message(frame.header, frame.payload, counts);
  } else if (frame.type == FrameType::put_request) {
    encoded_as("PUT_REQ", codec.put_request(out, frame.credits, frame.header, frame.peer_cookie));
  } else if (frame.type == FrameType::put_ack) {
    encoded_as("PUT_ACK",
               codec.put_ack(out, frame.credits, frame.cookie, frame.peer_cookie, frame.sink));
  } else if (frame.type == FrameType::get_request) {
    encoded_as("GET_REQ",
               codec.get_request(out, frame.credits, frame.header, frame.peer_cookie, frame.sink));
  } else {
    encoded_as(frame.type == FrameType::get_done ? "GET_DONE" : "PUT_DONE",
               codec.completion(out, frame.credits, frame.type, frame.cookie, frame.status));
  }
  CHECK(again == bytes);
}

std::string check_rdma_capture(const std::string& file) {
  Counts counts;
  std::map<std::string, Bytes> unfinished;
  for (const auto& packet : read_packets(file, "udp.payload", {"ip.src"})) {
    const std::span all{packet.payload};
    const auto opcode = std::to_integer<unsigned>(all[0]);
    const std::size_t padding = std::to_integer<unsigned>(all[1]) >> 4 & 3;
    const auto data =
        all.first(all.size() - trailer_bytes - padding).subspan(transport_header_bytes);
    if (opcode == datagram && data[attribute_offset] == connect_request) {
      check_private_data(data.subspan(body_offset + request_data_offset), counts);
    } else if (opcode == datagram && data[attribute_offset] == connect_reply) {
      check_private_data(data.subspan(body_offset + reply_data_offset), counts);
    } else if (opcode <= send_last || opcode == send_only) {
      Bytes& message = unfinished[packet.fields[0]];
      message.insert(message.end(), data.begin(), data.end());
      if (opcode >= send_last) check_rdma_message(std::exchange(message, {}), counts);
    }
  }
  return summary(counts);
}

TEST_CASE("all that kernels sent over RDMA encodes back to the same bytes") {
  CHECK(check_rdma_capture("o2ib-ping.pcap") ==
        "1 CONNACK, 1 CONNREQ, 1 GET, 2 IMMEDIATE, 1 REPLY, 1 ping buffer");
  CHECK(check_rdma_capture("o2ib-selftest.pcap") ==
        "2 ACK, 1 CONNACK, 1 CONNREQ, 8 GET, 3 GET_DONE, 3 GET_REQ, 68 IMMEDIATE, 2 NOOP, 50 PUT, "
        "2 PUT_ACK, 2 PUT_DONE, 2 PUT_REQ, 8 REPLY, 3 ping buffer, 48 selftest");
}

}  // namespace
}  // namespace ulnet::captures
