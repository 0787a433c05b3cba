// The real endpoint over streams in memory, with a clock that the test moves. The test plays the
// peer and the control thread.
#pragma once

#include <cerrno>

#include "lnd_tcp/endpoint/endpoint.hpp"
#include "tests/lnd_tcp/support.hpp"

namespace ulnet::tcp::test {

struct MemoryStream {
  Bytes input, output;
  std::size_t room = ~0U;
  unsigned writes_before_error = ~0U;
  int write_error = ECONNRESET;
  bool ended = false, closed = false, reset = false, muted = false;
  bool news = true;  // Set it after changing the rest.
  Engine::Health health{};
  const Engine* engine = nullptr;  // The one that has adopted it.
};

class MemoryEngine final : public Engine {
 public:
  explicit MemoryEngine(std::deque<MemoryStream>& streams) : streams_(streams) {}

  Result<void> adopt(StreamId stream) override {
    streams_[stream].engine = this;
    return {};
  }
  void close(StreamId stream, bool reset) override {
    REQUIRE_FALSE(std::exchange(streams_[stream].closed, true));
    streams_[stream].reset = reset;
  }
  void want_writable(StreamId /*stream*/, bool /*wanted*/) override {}
  void mute(StreamId stream, bool muted) override { streams_[stream].muted = muted; }
  std::span<const Readiness> collect() override {
    ready_.clear();
    for (std::size_t id = 0; id < streams_.size(); ++id) {
      MemoryStream& each = streams_[id];
      if (each.engine != this || each.closed || each.muted || !std::exchange(each.news, false))
        continue;
      ready_.push_back({static_cast<StreamId>(id), true, each.room != 0, each.ended});
    }
    return ready_;
  }
  std::size_t batch_size() const override { return 2; }
  void read(std::span<Transfer> transfers) override {
    for (Transfer& transfer : transfers) {
      MemoryStream& stream = streams_[transfer.stream];
      transfer.result = stream.input.empty() && !stream.ended ? -EAGAIN : 0;
      for (const iovec& entry : transfer.entries) {
        const auto size = static_cast<std::ptrdiff_t>(std::min(entry.iov_len, stream.input.size()));
        std::copy_n(stream.input.begin(), size, static_cast<std::byte*>(entry.iov_base));
        stream.input.erase(stream.input.begin(), stream.input.begin() + size);
        transfer.result += size;
      }
    }
  }
  void write(std::span<Transfer> transfers) override {
    for (Transfer& transfer : transfers) {
      MemoryStream& stream = streams_[transfer.stream];
      if (stream.writes_before_error == 0) {
        transfer.result = -stream.write_error;
        continue;
      }
      --stream.writes_before_error;
      transfer.result = stream.room == 0 ? -EAGAIN : 0;
      for (const iovec& entry : transfer.entries) {
        const std::size_t size = std::min(entry.iov_len, stream.room);
        std::copy_n(static_cast<std::byte*>(entry.iov_base), size, back_inserter(stream.output));
        stream.room -= size;
        transfer.result += static_cast<std::ptrdiff_t>(size);
      }
    }
  }
  Health health(StreamId stream) override { return streams_[stream].health; }
  bool prepare_wait() override { return true; }
  int wait_fd() const override { return -1; }

 private:
  std::deque<MemoryStream>& streams_;
  std::vector<Readiness> ready_;
};

inline Bytes encoded(Signal signal) {
  return encoded(FrameHeader{noop_frame, 0, static_cast<std::uint64_t>(signal), 0});
}

// A frame of version 3 with so many bytes of the pattern, and then a trailer.
inline Bytes frame_with_trailer(wire::Header header, std::string_view trailer_hex = "01000000") {
  const Bytes payload = pattern(header.payload_bytes) + from_hex(trailer_hex);
  header.payload_bytes += 4;
  return frame_of(header, payload);
}

struct ScriptedPeer : Connector, lnd::InterfaceHost {
  explicit ScriptedPeer(std::string_view peer_nid = "10.0.0.9", const TunableValues& values = {},
                        unsigned worker_count = 1)
      : peer{nid(peer_nid)},
        workers{worker_count},
        local{nid("10.0.0.5"), 55, settings_with(values), *this} {}

  virtual ~ScriptedPeer() = default;

  void dial(std::uint64_t dial, const ProcessId& /*peer*/, const Hello& offer) override {
    latest_dial = dial;
    offers.push_back(offer);
  }
  void cancel(std::uint64_t /*dial*/) override { ++cancelled; }

  unsigned worker_count() const override { return workers; }
  unsigned worker_of(const ProcessId& /*peer*/) const override { return 0; }
  void wake(unsigned /*worker*/) override {}
  void link_changed(bool /*up*/) override {}
  void log(LogLevel /*level*/, std::string_view /*text*/) override {}

  // Runs the endpoint as a worker would, sleeping from deadline to deadline.
  void run(Duration time = {}) {
    const TimePoint end = now + time;
    for (;;) {
      while (endpoint.poll(now)) endpoint.flush(now);
      const lnd::Wait wait = endpoint.prepare_wait(now);
      if (wait.busy) continue;
      now = std::min(wait.deadline, end);
      if (wait.deadline > end) return;
    }
  }

  MemoryStream& connect(Event::Kind kind, ConnectionType type, std::uint64_t secret = 0) {
    // Without signals it is a kernel, whose answer repeats our offer.
    const bool calls = kind == Event::offered;
    const std::uint64_t word =
        calls ? (signals ? offers_signals : 0) : (signals ? accepts_signals : offers_signals);
    const Hello hello{version, peer, {local.nid, name}, incarnation, word, type};
    local.post(0, {kind,
                   peer,
                   latest_dial,
                   static_cast<StreamId>(streams.size()),
                   hello,
                   secret,
                   unproven,
                   false,
                   {},
                   {},
                   std::make_shared<int>()});
    streams.emplace_back();
    run();
    return streams.back();
  }
  MemoryStream& accept_dial() { return connect(Event::answered, inverse(offers.back().type)); }
  void refuse_dial() { connect(Event::answered, ConnectionType::none); }
  void fail_dial() {
    local.post(0, {.peer = peer,
                   .dial = latest_dial,
                   .failure = {Errc::connection_refused, lnd::Health::remote_dropped, "no"}});
    run();
  }
  // Returns the type in the answer.
  ConnectionType offer(ConnectionType type) {
    return decode_hello(std::exchange(connect(Event::offered, type).output, {}))->type;
  }

  lnd::Send& put(std::size_t size = 8) {
    lnd::Send& send = sends.emplace_back(put_header(local.nid, peer.nid, size)).send;
    send.next_hop = peer;
    endpoint.send(send);
    endpoint.flush(now);
    return send;
  }
  // Streams 0, 1 and 2 become our CONTROL, BULK_IN and BULK_OUT.
  void connect_all() {
    for (const unsigned type : {1, 3, 2}) offer(ConnectionType{type});
  }
  void feed(StreamId stream, const Bytes& bytes) {
    streams[stream].input = streams[stream].input + bytes;
    streams[stream].news = true;
  }
  Bytes frame(std::size_t size, FrameHeader header = {}) const {
    return frame_of(put_header(peer.nid, local.nid, size), pattern(size), header);
  }

  ProcessId peer;
  unsigned workers;
  std::uint32_t version = 3;
  std::uint32_t name = 0;  // The destination PID of the peer's HELLOs.
  bool unproven = false;
  bool signals = false;
  std::uint64_t incarnation = 77;
  TimePoint now{1h};
  std::vector<Hello> offers;
  std::uint64_t latest_dial = 0;
  unsigned cancelled = 0;
  std::deque<MemoryStream> streams;
  std::deque<Outgoing> sends;

  Local local;
  RecordingHost host;
  WorkerCounters& counters = local.counters[0];
  Endpoint endpoint{local, 0, host, std::make_unique<MemoryEngine>(streams), *this};
};

}  // namespace ulnet::tcp::test
