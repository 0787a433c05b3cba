// A scripted peer against the TCP driver and a whole core, over simulated streams.
#include <list>

#include "lnd_tcp/protocol/handshake.hpp"
#include "tests/fuzz/harness/application.hpp"
#include "tests/fuzz/harness/message.hpp"
#include "tests/fuzz/harness/stage.hpp"
#include "tests/sim/drivers/tcp_network.hpp"

namespace ulnet::fuzz {
namespace {

struct TcpFabric final : SoundFabric {
  explicit TcpFabric(sim::World& world) : network(world, cables_, sums_) {}

  std::vector<std::shared_ptr<lnd::Driver>> drivers(std::function<void()> /*wake*/) override {
    return {network.make_driver()};
  }
  void complete(InterfaceConfig& config) override { network.choose_tunables(config); }

  sim::TcpNetwork network;
};

Bytes encode_tcp_frame(std::uint32_t version, tcp::FrameHeader frame, const wire::Header& header,
                       const Bytes& payload, bool checksum) {
  Bytes bytes(tcp::headers_bytes(version));
  const auto rest = std::span{bytes}.subspan(tcp::frame_header_bytes);
  if (version == 4) {
    encode_header16(header, rest.first<wire::header16_bytes>());
  } else {
    encode_header4(header, rest.first<wire::header4_bytes>());
  }
  bytes.insert(bytes.end(), payload.begin(), payload.end());
  if (frame.type == tcp::noop_frame) bytes.resize(tcp::frame_header_bytes);
  encode_frame_header(frame, bytes);
  if (!checksum) return bytes;
  tcp::Checksum sum;
  sum.process_bytes(bytes.data(), bytes.size());
  frame.checksum = sum.checksum();
  encode_frame_header(frame, bytes);
  return bytes;
}

// Its handshakes are well formed, in any order and of any type; its frames need not be. All that
// the node sends it must be.
class TcpPeer {
 public:
  TcpPeer(sim::Streams& streams, const Nid& nid, const Nid& node)
      : streams_(streams), nid_(nid), node_(node) {
    streams.listen(nid, [this](tcp::StreamId stream) { add(stream).was_dialled = true; });
  }

  void act(Script& script) {
    const unsigned choice = script.below(32);
    if (lines_.empty() || choice == 0) {
      const std::uint32_t version = script.pick({3, 3, 2, 4});
      return dial(version, tcp::ConnectionType{script.below(4)});
    }
    const auto line = std::prev(lines_.end(), 1 + script.below(lines_.size()) / 2);
    if (choice == 1) {
      streams_.close(line->stream, script.one_in(2));
      lines_.erase(line);
    } else if (choice == 2) {
      line->reads = !line->reads;
    } else if (choice == 3) {
      refuses_ = script.one_in(2);
      incarnation_ += script.below(2);
    } else {
      send_frame(script, *line);
    }
  }

  void send_good_put() {
    dial(3, tcp::ConnectionType::any);
    const wire::Header header{{node_}, {nid_}, wire::MessageType::put,   8, {},
                              0,       0,      Application::quiet_portal};
    queue(lines_.back(), encode_tcp_frame(3, {}, header, Bytes(8), false));
  }

  void leave() {
    streams_.stop_listening(nid_);
    for (const Line& line : std::exchange(lines_, {})) streams_.close(line.stream, true);
  }

  // The streams wake it for the rest.
  void pump() {
    for (Line& line : lines_) pump(line);
    lines_.remove_if([&](const Line& line) {
      if (line.ended) streams_.close(line.stream, true);
      return line.ended;
    });
  }

 private:
  struct Line {
    tcp::StreamId stream;
    bool was_dialled = false, greeted = false, reads = true, ended = false;
    std::uint32_t version = 0;  // 0 until it may send frames.
    Bytes in{}, out{};
  };

  Line& add(tcp::StreamId stream) {
    Line& line = lines_.emplace_back(Line{stream});
    streams_.watch(stream, [this, &line](auto) { pump(line); });
    return line;
  }

  void dial(std::uint32_t version, tcp::ConnectionType type) {
    Line& line = add(streams_.connect(nid_, node_));
    line.version = version;
    const tcp::Hello offer{version, {nid_}, {node_}, incarnation_, 0, type};
    queue(line, tcp::ActiveHandshake{offer, {node_}}.opening());
  }

  void send_frame(Script& script, Line& line) {
    if (line.version == 0) return;
    const wire::Header header = choose_header(script, node_, nid_, heard_);
    const Bytes payload(header.payload_bytes, std::byte{'P'});
    tcp::FrameHeader frame{script.one_in(8) ? tcp::noop_frame : tcp::lnet_frame};
    if (script.one_in(6)) frame.request_cookie = script.mostly({2UL, 3UL, 4UL, 9UL, 1UL});
    if (script.one_in(24)) frame.ack_cookie = script.mostly({1UL, 1UL, 2UL});
    Bytes bytes = encode_tcp_frame(line.version, frame, header, payload, script.one_in(8));
    script.spoil(bytes, 20);
    queue(line, bytes);
  }

  void queue(Line& line, const Bytes& bytes) {
    line.out.insert(line.out.end(), bytes.begin(), bytes.end());
  }

  static void drop(Bytes& bytes, std::size_t count) {
    bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(count));
  }

  void pump(Line& line) {
    std::array<std::byte, 8192> chunk;
    const iovec room{chunk.data(), chunk.size()};
    while (line.reads && !line.ended) {
      const std::ptrdiff_t size = streams_.read(line.stream, {&room, 1});
      if (size == -EAGAIN) break;
      line.ended = size <= 0;
      if (size > 0) line.in.insert(line.in.end(), chunk.begin(), chunk.begin() + size);
    }
    while (const std::size_t size = line.greeted ? take_frame(line) : take_greeting(line)) {
      require_no_secret(std::span{line.in}.first(size));
      drop(line.in, size);
    }
    if (line.out.empty() || !streams_.state(line.stream).writable) return;
    const iovec entry{line.out.data(), line.out.size()};
    drop(line.out, std::max<std::ptrdiff_t>(streams_.write(line.stream, {&entry, 1}), 0));
  }

  // Each returns the length of a message that is whole, or 0.
  std::size_t take_greeting(Line& line) {
    const std::span<const std::byte> in = line.in;
    const std::size_t start = line.was_dialled ? expect(tcp::acceptor_request_length(in)) : 0;
    if (in.size() < start) return 0;
    const std::size_t size = expect(tcp::hello_length(in.subspan(start)));
    if (in.size() < start + size) return 0;
    const tcp::Hello hello = expect(tcp::decode_hello(in.subspan(start, size)));
    require(hello.source.nid == node_, "the node calls itself {}", hello.source);
    line.greeted = true;
    line.version = hello.version;
    if (line.was_dialled) {
      append(line.out, tcp::Hello{hello.version,
                                  {nid_},
                                  {node_},
                                  incarnation_,
                                  hello.source_incarnation,
                                  refuses_ ? tcp::ConnectionType::none : inverse(hello.type)});
    }
    return start + size;
  }

  std::size_t take_frame(Line& line) {
    const std::span<const std::byte> in = line.in;
    if (in.size() < tcp::frame_header_bytes) return 0;
    const std::uint32_t type = tcp::decode_frame_header(in, false).type;
    if (type == tcp::noop_frame) return tcp::frame_header_bytes;
    require(type == tcp::lnet_frame, "the node sent a frame of type {:#x}", type);
    if (in.size() < tcp::headers_bytes(line.version)) return 0;
    const auto rest = in.subspan(tcp::frame_header_bytes);
    wire::Header header;
    const Errc code = line.version == 4
                          ? decode_header16(rest.first<wire::header16_bytes>(), header)
                          : decode_header4(rest.first<wire::header4_bytes>(), header);
    require(code == Errc::ok, "the node sent a bad header");
    const std::size_t size = tcp::headers_bytes(line.version) + header.payload_bytes;
    if (in.size() < size) return 0;
    heard_.push_back(header);
    if (const auto reply = reply_if_ping(header)) {
      queue(line, encode_tcp_frame(line.version, {}, reply->header, reply->payload, false));
    }
    return size;
  }

  sim::Streams& streams_;
  Nid nid_, node_;
  std::uint64_t incarnation_ = 1;
  bool refuses_ = false;
  std::list<Line> lines_;
  std::vector<wire::Header> heard_;
};

void fuzz_tcp(std::span<const std::byte> input) {
  const Net net{NetType::tcp, 0};
  const Nid node{net, 0x0a000005}, peer_nid{net, 0x0a000002}, bystander_nid{net, 0x0a000009};
  Script script{input};
  Stage<TcpFabric> stage{script};
  sim::Streams& streams = stage.wires().network.streams;
  sim::Host& host = stage.add({.nids = {node, Nid{{NetType::tcp, 1}, 0x0a000101}},
                               .settings = choose_settings(script),
                               .workers = 1 + script.below(2)});
  Application application{host, {peer_nid}};
  TcpPeer peer{streams, peer_nid, node}, bystander{streams, bystander_nid, node};

  while (!script.ended()) {
    const unsigned choice = script.below(8);
    if (choice < 3) application.act(script);
    if (choice >= 3) peer.act(script);
    peer.pump();
    if (choice % 2 != 0) stage.world.run_for(choose_pause(script));
  }

  const bool& arrived = application.await_put(bystander_nid);
  bystander.send_good_put();
  require(stage.world.run_until([&] { return arrived; }, 20s), "a good peer is not served");

  peer.leave();
  bystander.leave();
  application.require_rest(stage.world);
  application.finish();
  require(streams.open_count() == 0, "the driver left a stream open");
}

}  // namespace

Target tcp_target() { return {fuzz_tcp}; }

}  // namespace ulnet::fuzz
