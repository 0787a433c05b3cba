// A scripted peer as the client of an RPC service, and as the server of an RPC client.
#include "lnet/rpc/checksum.hpp"
#include "lnet/rpc/wire.hpp"
#include "tests/fuzz/harness/application.hpp"
#include "tests/fuzz/harness/message_fabric.hpp"

namespace ulnet::fuzz {
namespace {

class RpcScene {
 public:
  explicit RpcScene(Script& script) : script_(script), stage_(script) {
    service_ = expect(rpc::Service::create(
        host_.node(),
        {portal, max_request_bytes, /*max_requests=*/6, script.pick({1U << 20, 1U << 20, 300U})},
        [this](rpc::Request request) {
          require(request.body().size() <= max_request_bytes, "a request is above the limit");
          requests_.push_back(std::move(request));
        }));
  }

  void run() {
    for (stage_.world.run_for(1ms); !script_.ended(); stage_.world.run_for(60us)) {
      const unsigned choice = script_.below(16);
      if (choice < 3) {
        send_request();
      } else if (choice < 6) {
        serve();
      } else if (choice < 8) {
        start_call();
      } else if (choice < 11) {
        answer_call();
      } else if (choice < 15) {
        answer_transfers();
      } else {
        stage_.world.run_for(choose_pause(script_));
      }
    }
    finish();
  }

 private:
  using Channel = rpc::wire::Channel;
  static constexpr std::uint32_t portal = 9;
  static constexpr std::size_t max_request_bytes = 5000;

  struct Work {
    std::deque<GuardedMemory> memory;
    std::function<void()> cancel;
    bool ended = false;
  };

  Message peer_put(std::uint32_t to, std::uint64_t match_bits, std::uint64_t data, Bytes payload) {
    return {{{node_}, {peer_}, wire::MessageType::put, 0, {}, match_bits, data, to},
            std::move(payload)};
  }

  Bytes spoilt(std::span<const std::byte> message) {
    Bytes bytes(message.begin(), message.end());
    script_.spoil(bytes);
    return bytes;
  }

  std::span<const Fragment> make_memory(Work& work, std::byte filler) {
    const std::size_t size = choose_size(script_);
    return work.memory.emplace_back(nullptr, size, script_.pick({1, 1, 3, 300}), filler)
        .fragments();
  }

  // After its end, nothing may touch its memory.
  template <class T, class Check>
  void watch(Work& work, Pending<T> pending, Check check) {
    work.cancel = pending.canceller();
    pending.then([&work, check](const Result<T>& result) {
      require(!std::exchange(work.ended, true), "a call or a transfer has ended twice");
      if (result) check(result);
      work.memory.clear();
    });
  }

  void send_request() {
    const rpc::RequestId id{1 + script_.below(2),
                            rpc::wire::call_number(script_.mostly({0U, 1U, 2U}), script_.below(4))};
    if (script_.one_in(8)) {
      return wires_.deliver(peer_put(portal, id.call | rpc::wire::cancel_bit, id.client, {}));
    }
    if (script_.one_in(8)) {
      const rpc::wire::Heartbeat heartbeat{1 + script_.below(2), script_.below(20)};
      const std::uint64_t goodbye = script_.one_in(8) ? rpc::wire::cancel_bit : 0;
      return wires_.deliver(peer_put(portal, rpc::wire::heartbeat_call(portal) | goodbye, id.client,
                                     spoilt(encode(heartbeat))));
    }
    const auto choose_shape = [&] {
      return rpc::wire::BulkShape{script_.mostly({20'000UL, 20'000UL, 5000UL, 0UL, 1UL << 46}),
                                  script_.mostly<std::uint8_t>({30, 30, 12, 8})};
    };
    const rpc::wire::Header header{1,
                                   script_.pick<Duration>({30s, 30s, 1ms, Duration::max()}),
                                   script_.mostly({9000U, 8U}),
                                   script_.one_in(4),
                                   script_.one_in(3),
                                   choose_shape(),
                                   choose_shape()};
    Bytes bytes(rpc::wire::header_bytes + choose_size(script_));
    const Fragment body{bytes.data() + rpc::wire::header_bytes,
                        bytes.size() - rpc::wire::header_bytes};
    encode_header(header, id, {&body, 1}, bytes);
    script_.spoil(bytes);
    wires_.deliver(peer_put(portal, id.call, id.client, bytes));
  }

  // The application of the service.
  void serve() {
    if (requests_.empty()) return;
    const auto request = requests_.begin() + script_.below(requests_.size());
    const unsigned choice = script_.below(8);
    if (choice >= 5) {
      if (choice == 7) request->fail(Errc::io_error);
      if (choice != 7) request->reply(script_.one_in(2) ? request->body() : rpc::Source{}, 7);
      requests_.erase(request);
      return;
    }
    Work& work = works_.emplace_back();
    const std::uint64_t offset = script_.mostly({0UL, 0UL, 1UL, 4090UL, (1UL << 46) - 100});
    const bool reads = choice < 3;
    const auto memory = make_memory(work, reads ? secret : std::byte{'S'});
    watch(work, reads ? request->read_bulk(memory, offset) : request->write_bulk(memory, offset),
          [&work](const Result<void>& /*done*/) {
            require(text_of(work.memory[0].read()).find('\xbe') == std::string::npos,
                    "a read has succeeded without filling its memory");
          });
  }

  // The application of the client.
  void start_call() {
    if (!works_.empty() && script_.one_in(8)) return works_[script_.below(works_.size())].cancel();
    Work& work = works_.emplace_back();
    const rpc::Call call{.server = peer_,
                         .portal = portal,
                         .request = make_memory(work, std::byte{'S'}),
                         .reply = make_memory(work, secret),
                         .bulk_source = make_memory(work, std::byte{'S'}),
                         .bulk_sink = make_memory(work, secret),
                         .timeout = script_.pick<Duration>({30s, 2s}),
                         .wait_for_server = script_.one_in(4),
                         .checksum = script_.one_in(3)};
    watch(work, client_->call(call), [&work](const Result<rpc::Reply>& reply) {
      const std::string bytes = text_of(work.memory[1].read());
      require(reply->size_bytes <= std::min(bytes.find('\xbe'), bytes.size()),
              "a reply is longer than what has arrived");
    });
  }

  void answer_call() {
    if (calls_.empty()) return;
    const auto [id, header] = calls_[calls_.size() - 1 - script_.below(calls_.size()) / 2];
    const auto channel = script_.pick({Channel::reply, Channel::reply, Channel::sink,
                                       Channel::source, Channel::source_checksums});
    const std::uint64_t window = script_.one_in(8) ? script_.below(3) : 0;
    Message message = peer_put(rpc::client_portal, rpc::wire::match_bits(id, channel, window), 0,
                               Bytes(script_.pick({0U, 8U, 8U, choose_size(script_)})));
    message.header.offset = script_.one_in(8) ? script_.mostly({1U, 4096U}) : 0;
    if (channel == Channel::reply) {
      const rpc::wire::Answer::Kind kind{script_.mostly<std::uint8_t>({1, 1, 2, 3})};
      message.header.header_data = rpc::wire::Answer{kind, script_.mostly({0, EIO, -1})}.bits();
      if (header.checksum && !script_.one_in(8)) {
        const le32 sum = rpc::Checksum{message.header.header_data}.add(message.payload).value();
        message.payload.resize(message.payload.size() + sizeof sum);
        store(message.payload, sum);
      }
    } else if (channel == Channel::sink) {
      const std::uint64_t place = (window << header.sink.window_shift) + message.header.offset;
      message.header.header_data =
          rpc::Checksum{place}.add(message.payload).value() + script_.one_in(8);
    } else {
      message.header.type = wire::MessageType::get;
      message.header.length_bytes = message.payload.size();
    }
    wires_.deliver(message);
  }

  void answer_heartbeat(const Message& sent) {
    const auto heartbeat = rpc::wire::decode_heartbeat(sent.payload);
    require(heartbeat.has_value(), "the client has sent a malformed heartbeat");
    const rpc::wire::HeartbeatAnswer answer{1 + script_.below(2), script_.below(3),
                                            heartbeat->number,
                                            script_.mostly<Duration>({4s, 0s, 1000h})};
    wires_.deliver(peer_put(
        rpc::client_portal, rpc::wire::heartbeat_answer_bits(sent.header.header_data, portal),
        rpc::wire::Answer{rpc::wire::Answer::Kind::heartbeat}.bits(), spoilt(encode(answer))));
  }

  void answer_transfers() {
    for (const Message& sent : std::exchange(wires_.sent, {})) {
      const wire::Header& header = sent.header;
      const bool is_get = header.type == wire::MessageType::get;
      if (header.portal == portal && header.match_bits == rpc::wire::heartbeat_call(portal)) {
        answer_heartbeat(sent);
      } else if (header.portal == portal && (header.match_bits & rpc::wire::cancel_bit) == 0) {
        const rpc::RequestId id{header.header_data, header.match_bits};
        calls_.emplace_back(id, expect(rpc::wire::decode_header(id, sent.payload)));
      } else if (header.portal == rpc::client_portal && !header.handle.is_none() &&
                 !script_.one_in(16)) {
        Message response = response_to(header, Bytes(is_get ? header.length_bytes : 0));
        if (script_.one_in(16)) response.payload.resize(response.header.length_bytes = 3);
        wires_.deliver(response);
      }
    }
    const bool fails = script_.one_in(12);
    wires_.outcome =
        fails ? lnd::Outcome{Errc::connection_lost, lnd::Health::remote_dropped} : lnd::Outcome{};
  }

  void finish() {
    wires_.outcome = {};
    stage_.world.run_for(10ms);
    requests_.clear();
    if (cancels_at_end_) {
      for (const Work& work : works_) work.cancel();
      stage_.world.run_for(70s);
      for (const Work& work : works_) require(work.ended, "cancelling has not ended the work");
      require(service_->counters().at("in_progress") == 0, "a request is still in progress");
    }
    service_.reset();
    client_.reset();
    host_.node().stop();
    for (const Work& work : works_) require(work.ended, "stopping has not ended the work");
  }

  const Nid node_{{NetType::tcp, 0}, 1}, peer_{{NetType::tcp, 0}, 2};
  Script& script_;
  const bool cancels_at_end_ = script_.one_in(2);
  Stage<MessageFabric> stage_;
  MessageFabric& wires_ = stage_.wires();
  sim::Host& host_ = stage_.add({.nids = {node_}, .settings = {.discovery = 0}});
  std::deque<Work> works_;
  std::unique_ptr<rpc::Client> client_ = expect(rpc::Client::create(host_.node()));
  std::unique_ptr<rpc::Service> service_;
  std::vector<rpc::Request> requests_;
  std::vector<std::pair<rpc::RequestId, rpc::wire::Header>> calls_;
};

void fuzz_rpc(std::span<const std::byte> input) {
  Script script{input};
  RpcScene{script}.run();
}

}  // namespace

Target rpc_target() { return {fuzz_rpc}; }

}  // namespace ulnet::fuzz
