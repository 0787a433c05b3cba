// Two links that share a segment, and a third party that writes into it as a hostile peer could.
#include <list>

#include "lnd_shm/link/poller.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace ulnet::fuzz {
namespace {

// Each fragment is an allocation of its own, and is freed when the driver gives the message back.
// AddressSanitizer then sees any stray or late access.
struct ShmMemory {
  ShmMemory(std::size_t size_bytes, std::size_t count, std::byte fill) {
    for (std::size_t left = size_bytes; left != 0; --count) {
      Bytes& piece = pieces.emplace_back(std::max<std::size_t>(left / count, 1), fill);
      fragments.push_back({piece.data(), piece.size()});
      left -= piece.size();
    }
    all = {fragments.data(), 0, size_bytes};
  }
  bool is_all(std::byte value) const {
    return std::ranges::all_of(pieces, [&](const Bytes& piece) {
      return piece[0] == value && std::memcmp(piece.data(), &piece[0] + 1, piece.size() - 1) == 0;
    });
  }

  std::list<Bytes> pieces;
  std::vector<Fragment> fragments;
  lnd::Payload all;
};

// One end of the link, with a host that follows the script. Every byte of a payload is the low byte
// of its handle.
class ShmEnd final : lnd::Host, lnd::Channel {
 public:
  ShmEnd(Script& script, const bool& spoiled, std::uint32_t own, std::uint32_t peer,
         UniqueFd socket, shm::Segment segment)
      : script_(script),
        spoiled_(spoiled),
        own_{{{NetType::shm, 0}, own}},
        peer_{{{NetType::shm, 0}, peer}},
        poller_(expect(shm::Poller::make({own_.nid, *this, counters_, script.one_in(2), 2}))),
        link_(poller_->context(), peer_, *this, std::move(socket), std::move(segment)) {
    expect(poller_->add(link_));
  }

  void act(TimePoint now) {
    if (closed_) return;
    const unsigned choice = script_.below(16);
    if (choice < 6) {
      send();
    } else if (choice == 6 && !sends_.empty()) {
      const std::size_t before = sends_.size();
      poller_->abort(link_, pick(sends_), script_.one_in(2));
      require(sends_.size() == before - 1, "an abort did not give the memory back");
    } else if (choice < 9 && !receives_.empty()) {
      Incoming& receive = pick(receives_);
      std::exchange(receive.held, false) ? poller_->resume(link_, receive)
                                         : poller_->abort_receive(link_, receive);
    } else if (choice == 9) {
      poller_->flush(now);
      poller_->prepare_wait(now);
    } else if (choice == 10 && script_.one_in(16)) {
      return close(Errc::network_down);
    } else {
      turn(now);
    }
  }

  bool turn(TimePoint now) {
    if (closed_) return false;
    poller_->collect(now);
    const bool worked = poller_->poll(now);
    poller_->flush(now);
    if (poller_->take_broken() == nullptr) return worked;
    const Errc status = link_.receiver.fault().status;
    require(spoiled_ || status != Errc::protocol_error, "an honest peer broke the protocol");
    close(status);
    return true;
  }

  bool resume_one() {
    const auto held = std::ranges::find(receives_, true, &Incoming::held);
    if (held == receives_.end()) return false;
    held->held = false;
    poller_->resume(link_, *held);
    return true;
  }

  void close(Errc status) {
    if (std::exchange(closed_, true)) return;
    if (status != Errc::network_down) poller_->drain(link_);
    poller_->remove(link_, status, lnd::Health::remote_error);
    ::shutdown(link_.socket.get(), SHUT_RDWR);
    require(is_idle(), "a closed link has kept a message");
  }

  bool is_idle() const { return sends_.empty() && receives_.empty(); }
  const shm::Segment& segment() const { return link_.segment; }

 private:
  struct Outgoing : lnd::Send {
    std::unique_ptr<ShmMemory> memory;
  };
  struct Incoming : lnd::Receive {
    std::unique_ptr<ShmMemory> memory;
    std::byte expected;
    bool held;
  };

  template <class T>
  T& pick(std::list<T>& all) {
    return *std::next(all.begin(), script_.below(all.size()));
  }
  static std::byte fill_of(const wire::Header& header) {
    return static_cast<std::byte>(header.handle.object_cookie);
  }

  void send() {
    wire::Header header{peer_, own_,
                        script_.pick({wire::MessageType::put, wire::MessageType::reply})};
    header.handle = {1, 1 + script_.below(100)};
    header.payload_bytes = script_.pick<std::uint32_t>({0, 8, 9, 512, 16384, 16385, 70000, 300000});
    if (script_.one_in(4)) header.source.nid = {{NetType::tcp, 0}, 7};
    for (unsigned copies = script_.one_in(16) ? 40 : 1; copies != 0; --copies) {
      auto memory =
          std::make_unique<ShmMemory>(header.payload_bytes, 1 + script_.below(3), fill_of(header));
      if (header.payload_bytes <= 512 && poller_->send_copy(link_, header, memory->all)) continue;
      const lnd::Send send{header, peer_, memory->all, false, nullptr, {}};
      poller_->send(link_, sends_.emplace_back(Outgoing{send, std::move(memory)}));
    }
  }

  lnd::Verdict arrived(const wire::Header& header, const ProcessId& last_hop,
                       bool /*direct_get*/) override {
    require(last_hop == peer_, "a message came from {}", last_hop);
    require(header.payload_bytes <= max_message_bytes, "a payload is too large");
    if (script_.one_in(8)) return {spoiled_ ? lnd::Verdict::protocol_error : lnd::Verdict::drop};
    const std::size_t kept = header.payload_bytes / script_.pick({1, 1, 1, 3, 1 << 30});
    auto memory = std::make_unique<ShmMemory>(kept, 1 + script_.below(3), secret);
    const lnd::Receive receive{memory->all, {}};
    Incoming& incoming = receives_.emplace_back(
        Incoming{receive, std::move(memory), fill_of(header), script_.one_in(6)});
    return {incoming.held ? lnd::Verdict::hold : lnd::Verdict::place, &incoming};
  }

  bool arrived_whole(lnd::Channel& /*channel*/, const wire::Header& header,
                     const std::byte* payload) override {
    require(header.source == peer_ && header.destination.nid == own_.nid, "wrong NIDs");
    require(header.payload_bytes <= shm::max_small_bytes, "a whole message is too large");
    const ShmMemory memory{header.payload_bytes, 1, secret};
    memory.all.copy_from(payload);
    require(spoiled_ || memory.is_all(fill_of(header)), "a small payload is wrong");
    return script_.one_in(2);
  }

  void received(lnd::Receive& receive, Errc status) override {
    const auto found =
        std::ranges::find_if(receives_, [&](auto& each) { return &each == &receive; });
    require(found != receives_.end(), "a receive has ended twice");
    require(status != Errc::ok || !found->held, "a held message was placed");
    require(status != Errc::ok || spoiled_ || found->memory->is_all(found->expected),
            "a payload is wrong");
    receives_.erase(found);
  }

  void sent(lnd::Send& send, const lnd::Outcome& /*outcome*/) override {
    require(sends_.remove_if([&](const Outgoing& each) { return &each == &send; }) == 1,
            "a send has ended twice");
  }

  void peer_lost(const ProcessId& /*peer*/, Errc /*status*/, std::string_view /*why*/) override {}
  void peer_stalled(const ProcessId& /*peer*/) override {}
  bool send_copy(const wire::Header& /*header*/, const lnd::Payload& /*payload*/) override {
    return false;
  }

  shm::LinkCounters counters_;
  Script& script_;
  const bool& spoiled_;
  ProcessId own_, peer_;
  std::unique_ptr<shm::Poller> poller_;
  shm::Link link_;
  std::list<Outgoing> sends_;
  std::list<Incoming> receives_;
  bool closed_ = false;
};

// Random places would almost never be read, so it aims at the frame that is read next.
template <class Ring>
void scribble_on_ring(Script& script, Ring& ring, std::uint64_t key) {
  const std::uint64_t position = ring.read_position / shm::line_bytes * shm::line_bytes;
  if (script.one_in(8)) {
    ring.read_position = position + script.mostly<std::uint64_t>({64, Ring::capacity_bytes, -64UL});
    return;
  }
  if (script.one_in(3)) ring.stamp_at(position).store(key + position + script.below(3));
  for (unsigned edits = script.below(6); edits != 0; --edits) {
    const std::size_t offset = shm::stamp_bytes + script.below(2 * shm::line_bytes);
    ring.at(position)[offset] = std::byte{script.byte()};
  }
}

void scribble(Script& script, shm::Direction& direction, std::uint64_t key) {
  const unsigned choice = script.below(8), slot = script.below(4);
  const std::uint64_t ticket = script.below(8) * shm::slot_count + slot;
  if (choice < 2) return scribble_on_ring(script, direction.messages, key);
  if (choice < 4) return scribble_on_ring(script, direction.transfers, key);
  if (choice == 4) direction.answers[slot] = ticket << 2 | script.below(4);
  if (choice == 5) direction.revoked_tickets[slot] = ticket;
  if (choice == 6) direction.alarm = script.below(4);
  if (choice != 7) return;
  shm::RawPiece& piece = direction.pieces[slot][script.below(3)];
  le64& field = script.one_in(2) ? piece.address : piece.size_bytes;
  field = script.mostly<std::uint64_t>({0, 1, 1UL << 40, ~0UL});
}

void fuzz_shm(std::span<const std::byte> input) {
  Script script{input};
  std::array<int, 2> sockets{};
  require(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets.data()) == 0, "no sockets");
  const bool hostile = script.one_in(2);
  bool spoiled = false;
  ShmEnd maker{
      script, spoiled, 1, 2, UniqueFd{sockets[0]}, expect(shm::Segment::make_and_send(sockets[0]))};
  ShmEnd other{
      script, spoiled, 2, 1, UniqueFd{sockets[1]}, expect(shm::Segment::receive(sockets[1]))};

  TimePoint now{};
  while (!script.ended()) {
    const unsigned choice = script.below(16);
    ShmEnd& end = choice % 2 == 0 ? maker : other;
    if (choice == 0) now += script.pick<Duration>({2ms, 2ms, 1s});
    if (choice < 14 || !hostile) {
      end.act(now);
    } else {
      spoiled = true;
      scribble(script, end.segment().incoming(), end.segment().key());
    }
  }

  // A link that sleeps is not polled, so a lost wake-up shows here.
  for (bool worked = true; worked;) {
    worked = false;
    for (ShmEnd* end : {&maker, &other, &maker}) worked |= end->resume_one() || end->turn(now);
  }
  require(spoiled || (maker.is_idle() && other.is_idle()), "honest peers are stuck");
  maker.close(Errc::network_down);
  other.close(Errc::connection_lost);
}

}  // namespace

Target shm_target() { return {fuzz_shm}; }

}  // namespace ulnet::fuzz
