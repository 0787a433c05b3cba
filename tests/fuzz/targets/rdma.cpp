// A scripted peer against the RDMA driver and a whole core, over the verbs double.
#include <cstring>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/wire/codec.hpp"
#include "lnd_rdma/wire/handshake.hpp"
#include "raw_endpoint.hpp"
#include "tests/fuzz/harness/application.hpp"
#include "tests/fuzz/harness/message.hpp"
#include "tests/fuzz/harness/stage.hpp"
#include "tests/sim/drivers/rdma_network.hpp"

namespace ulnet::fuzz {
namespace {

using rdma::FrameType;

constexpr std::uint16_t rdma_port = 987;
constexpr unsigned most_queue_depth = 4;

struct RdmaFabric final : SoundFabric {
  explicit RdmaFabric(sim::World& world) : network(world, cables_, sums_) {
    // The peer makes keys up, for its own writes and for the node's. A device refuses them.
    network.excused_violations = {"RDMA WRITE: key", "SEND_WITH_INV of"};
  }

  std::vector<std::shared_ptr<lnd::Driver>> drivers(std::function<void()> /*wake*/) override {
    return {network.make_driver()};
  }
  void complete(InterfaceConfig& config) override {
    network.choose_tunables(config);
    config.tunables["peer_credits"] = std::to_string(most_queue_depth);
    // A plain key opens all registered memory to a peer, as its documentation says.
    if (config.tunables["sink_key"] == "plain") config.tunables["sink_key"] = "window";
  }

  sim::RdmaNetwork network;
};

// One connection at a time. All that the node sends on it must decode, and keep the credit rules.
class RdmaPeer {
 public:
  RdmaPeer(sim::RdmaNetwork& network, const Nid& nid, const Nid& node)
      : network_(network),
        nid_(nid),
        node_(node),
        caller_(address_of(nid), [this] { wait(); }),
        listener_(address_of(nid), [this] { wait(); }) {
    listener_.listen(rdma_port);
  }
  RdmaPeer(const RdmaPeer&) = delete;
  ~RdmaPeer() { hang_up(); }

  void act(Script& script) {
    poll();
    const unsigned choice = script.below(32);
    if (line_ == nullptr || choice == 0) return connect(script);
    if (ping_reply_) return send_immediate(script, *std::exchange(ping_reply_, {}), 0);
    if (choice == 1) return hang_up();
    if (choice == 2 && !asked_.empty()) return write(script, asked_[script.below(asked_.size())]);
    if (choice < 16 && !asked_.empty()) return answer(script);
    if (choice == 31) return send(script, codec_.noop(out_, choose_credits(script)));
    start(script);
  }

  void poll() {
    while (line_ != nullptr) {
      const auto completion = line_->poll_completion();
      if (!completion) return;
      if (completion->status != IBV_WC_SUCCESS) return hang_up();
      if (completion->wr_id == send_id) continue;
      take(line_->slot(completion->wr_id).first(completion->byte_len));
      line_->post_receive(completion->wr_id);
      network_.stir();
    }
  }

 private:
  static constexpr std::uint64_t send_id = 1000;
  static constexpr std::size_t first_send_slot = 16, send_slots = 32, data_slot = 48;
  static constexpr std::size_t data_bytes = 16 * verbs_test::RawEndpoint::slot_bytes;

  // A message of the node that wants an answer.
  struct Question {
    FrameType type;
    std::uint64_t cookie;
    std::uint32_t size_bytes, key;
    rdma::RemoteFragment sink;
  };
  struct Silence {};

  static std::string address_of(const Nid& nid) {
    return fmt::format("{}", fmt::join(nid.address(), "."));
  }

  void wait() {
    if (waits_left_-- == 0) throw Silence{};
    network_.stir();
    network_.world.run_for(waits_left_ > 2 ? 200us : 20ms);
  }

  void hang_up() {
    if (region_ != nullptr) ibv_dereg_mr(std::exchange(region_, nullptr));
    caller_.close();
    listener_.close();
    line_ = nullptr;
    network_.stir();
  }

  void connect(Script& script) {
    hang_up();
    self_ = {nid_.nid4(),
             self_.incarnation + script.one_in(8),
             {script.pick<std::uint16_t>({2, 2, 4, 4, 4, 8}),
              script.pick<std::uint16_t>({256, 256, 1, 3})}};
    if (script.one_in(2)) self_.features = script.pick<rdma::Features>({0, 1, 2, 3, 4, 6, 7, 7});
    waits_left_ = 8;
    try {
      // A node that has messages for us has dialled.
      if (script.one_in(2)) return dial(script);
      accept(script);
    } catch (const Silence&) {
      hang_up();
      waits_left_ = 8;
      if (!script.ended()) connect(script);
    }
  }

  // A request that the node has given up takes no queue pair.
  verbs_test::CmNotice await_request() {
    try {
      return listener_.await_request();
    } catch (const std::system_error&) {
      throw Silence{};
    }
  }

  void dial(Script& script) {
    const rdma::Proposal proposal{self_, node_.nid4()};
    Bytes request = encode_hello(proposal.request());
    script.spoil(request);
    request.resize(std::min<std::size_t>(request.size(), 56));
    caller_.prepare(address_of(node_), rdma_port);
    post_receives(caller_);
    caller_.connect(request);
    const auto notice = caller_.await_event();
    const auto terms = proposal.accepted(notice.private_data);
    if (notice.type != RDMA_CM_EVENT_ESTABLISHED || !terms) return hang_up();
    open(caller_, *terms);
    if (!terms->features) return;
    send(script, codec_.confirmation(out_, 0, *terms->features));
  }

  void accept(Script& script) {
    rdma::Hello request;
    require(decode_hello(await_request().private_data, request) == nullptr,
            "the node sent a bad connection request");
    const auto verdict = judge_request(self_, request, {});
    const auto* terms = std::get_if<rdma::Terms>(&verdict);
    if (terms == nullptr || script.one_in(6)) {
      Bytes reject = encode_reject(reject_from(
          self_, rdma::RejectReason{script.pick<std::uint8_t>({1, 2, 3, 5, 6, 7, 7, 9, 77})}));
      script.spoil(reject);
      listener_.reject(reject);
      return hang_up();
    }
    const Bytes good = encode_hello(accept_of(*terms));
    Bytes bytes = good;
    script.spoil(bytes);
    post_receives(listener_);
    listener_.accept(bytes);
    if (bytes != good) throw Silence{};  // The two sides no longer agree on the terms.
    open(listener_, *terms);
  }

  static void post_receives(verbs_test::RawEndpoint& line) {
    for (unsigned slot = 0; slot < first_send_slot; ++slot) line.post_receive(slot);
  }

  void open(verbs_test::RawEndpoint& line, const rdma::Terms& terms) {
    line_ = &line;
    codec_ = rdma::Codec{terms.outgoing};
    node_codec_ = rdma::Codec{terms.outgoing.reversed()};
    node_credits_ = terms.limits.queue_depth;
    awaits_confirmation_ = terms.initiator && terms.features;
    owed_ = 0;
    std::memset(line.slot(data_slot).data(), 'P', data_bytes);
    region_ = ibv_reg_mr(line.domain(), sink_.data(), sink_.size(),
                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  }

  // Only the first message of a batch needs a credit.
  void take(rdma::Bytes bytes, bool follows = false) {
    require_no_secret(bytes);
    require_no_secret(sink_);
    rdma::Frame frame;
    const rdma::Fault fault = codec_.decode(bytes, frame);
    require(fault == nullptr, "the node sent {}", fault == nullptr ? "" : fault);
    if (frame.type == FrameType::noop && frame.confirmation) enable(*frame.confirmation);
    const bool is_request =
        frame.type == FrameType::put_request || frame.type == FrameType::get_request;
    if (is_request || frame.type == FrameType::immediate) {
      require(follows || node_credits_-- != 0, "the node sent a message without a credit");
      owed_ += follows ? 0 : 1;
      heard_.push_back(frame.header);
      if (auto reply = reply_if_ping(frame.header)) ping_reply_ = std::move(reply);
    }
    if (!frame.rest.empty()) return take(frame.rest, true);
    if (!is_request && frame.type != FrameType::put_ack) return;
    const bool has_sink = frame.type != FrameType::put_request;
    const auto sink = has_sink ? frame.sink.fragments[0] : rdma::RemoteFragment{};
    asked_.push_back({frame.type, frame.peer_cookie,
                      has_sink ? sink.size : frame.header.payload_bytes, frame.sink.rkey, sink});
  }

  void enable(rdma::Features features) {
    codec_.enable(features);
    node_codec_.enable(features);
  }

  std::uint8_t choose_credits(Script& script) {
    if (script.one_in(40)) return script.byte();
    return script.one_in(4) ? 0 : std::exchange(owed_, 0);
  }

  rdma::Descriptor choose_sink(Script& script, std::uint32_t size_bytes) {
    if (script.one_in(8)) size_bytes = choose_size(script);
    const std::size_t count = script.pick({1, 1, 1, 2, 7, 257});
    fragments_.clear();
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t start = size_bytes * i / count, end = size_bytes * (i + 1) / count;
      fragments_.push_back({reinterpret_cast<std::uintptr_t>(sink_.data()) + start,
                            static_cast<std::uint32_t>(end - start)});
    }
    if (script.one_in(16)) fragments_[script.below(count)].size = script.any<std::uint32_t>();
    return {region_->rkey, fragments_, script.one_in(24)};
  }

  void start(Script& script) {
    const wire::Header header = choose_header(script, node_, nid_, heard_);
    const std::uint8_t credits = choose_credits(script);
    if (header.type == wire::MessageType::get && !script.one_in(3)) {
      const rdma::Descriptor sink = choose_sink(script, header.length_bytes);
      return send(script, codec_.get_request(out_, credits, header, script.byte(), sink));
    }
    if (header.payload_bytes > rdma::max_immediate_bytes || script.one_in(24)) {
      return send(script, codec_.put_request(out_, credits, header, script.byte()));
    }
    send_immediate(script, {header, Bytes(header.payload_bytes, std::byte{'P'})}, credits);
  }

  void send_immediate(Script& script, const Message& message, std::uint8_t credits) {
    Bytes frame;
    const auto append = [&](const wire::Header& header, std::size_t second, rdma::Bytes payload) {
      const std::uint32_t size = codec_.immediate(out_, static_cast<std::uint8_t>(second), header);
      frame.insert(frame.end(), out_.begin(), out_.begin() + size);
      frame.insert(frame.end(), payload.begin(), payload.end());
    };
    // Other messages go before it in a batch, now and then without the node's consent.
    while (script.one_in(codec_.has(rdma::feature_batches) ? 2 : 64) && !script.ended()) {
      const wire::Header header = choose_header(script, node_, nid_, heard_);
      if (!codec_.fits_compact(header)) break;
      const std::size_t start = frame.size();
      const Bytes payload(header.payload_bytes % 256, std::byte{'P'});
      append(header, payload.size(), payload);
      frame[start] |= rdma::compact::followed;
    }
    append(message.header, credits, message.payload);
    frame.resize(std::min(frame.size(), out_.size()));
    std::copy(frame.begin(), frame.end(), out_.begin());
    send(script, frame.size());
  }

  // Old questions stay, to be answered again.
  void answer(Script& script) {
    const bool is_new = answered_ < asked_.size() && !script.one_in(16);
    if (!is_new && !script.one_in(8)) return start(script);
    const Question question = asked_[is_new ? answered_++ : script.below(asked_.size())];
    const std::uint8_t credits = choose_credits(script);
    const auto size = static_cast<std::int32_t>(question.size_bytes);
    const auto status = script.mostly({size, size, size, size, size - 1, size + 1, 0, -EIO});
    if (question.type == FrameType::put_request && !script.one_in(5)) {
      const rdma::Descriptor sink = choose_sink(script, question.size_bytes);
      return send(script, codec_.put_ack(out_, credits, question.cookie, script.byte(), sink));
    }
    const FrameType type = question.type == FrameType::put_request ? FrameType::put_nak
                           : question.type == FrameType::put_ack   ? FrameType::put_done
                                                                   : FrameType::get_done;
    if (type != FrameType::put_nak) write(script, question);
    const bool invalidates = script.one_in(codec_.has(rdma::feature_remote_invalidation) ? 2 : 24);
    // If an earlier answer made the node revoke the key, the two race. The device fails the loser.
    if (invalidates && !is_new) {
      network_.excused_violations.push_back(fmt::format("LOCAL_INV of {:#x}:", question.key));
    }
    send(script, codec_.completion(out_, credits, type, question.cookie, status),
         invalidates ? verbs_test::invalidating_request(IBV_WR_SEND_WITH_INV, question.key)
                     : verbs_test::send_request());
  }

  // Past the ends of a sink, or into one that has been released, the device must refuse.
  void write(Script& script, const Question& question) {
    const bool astray = script.one_in(16);
    const std::uint64_t address = question.sink.address + (astray ? script.pick({-1, 1, 4096}) : 0);
    post(verbs_test::write_request(address, question.key), data_slot,
         std::min<std::size_t>(question.sink.size, data_bytes));
  }

  void send(Script& script, std::size_t size,
            const ibv_send_wr& request = verbs_test::send_request()) {
    Bytes bytes{out_.begin(), out_.begin() + static_cast<std::ptrdiff_t>(size)};
    script.spoil(bytes, 24);
    bytes.resize(std::min<std::size_t>(bytes.size(), rdma::max_frame_bytes));
    // What the node will make of it.
    rdma::Frame frame;
    const bool first = std::exchange(awaits_confirmation_, false);
    for (rdma::Bytes rest = bytes; node_codec_.decode(rest, frame) == nullptr; rest = frame.rest) {
      node_credits_ += frame.credits;
      if (first && frame.type == FrameType::noop && frame.confirmation) enable(*frame.confirmation);
    }
    const std::size_t slot = first_send_slot + sends_++ % send_slots;
    std::copy(bytes.begin(), bytes.end(), line_->slot(slot).begin());
    post(request, slot, bytes.size());
  }

  void post(ibv_send_wr request, std::size_t slot, std::size_t size) {
    request.wr_id = send_id;
    line_->post(request, std::vector(size != 0 ? 1 : 0, line_->entry(slot, size)));
    network_.stir();
    network_.world.run_for(20us);
  }

  sim::RdmaNetwork& network_;
  Nid nid_, node_;
  rdma::Identity self_{.incarnation = 1};
  unsigned waits_left_ = 0;
  verbs_test::RawEndpoint caller_, listener_;
  verbs_test::RawEndpoint* line_ = nullptr;
  Bytes sink_ = Bytes(24'000);
  ibv_mr* region_ = nullptr;

  rdma::Codec codec_{{}}, node_codec_{{}};
  bool awaits_confirmation_ = false;
  unsigned node_credits_ = 0, owed_ = 0;
  std::size_t sends_ = 0, answered_ = 0;
  std::array<std::byte, rdma::max_frame_bytes> out_{};
  std::vector<rdma::RemoteFragment> fragments_;
  std::vector<wire::Header> heard_;
  std::optional<Message> ping_reply_;
  std::vector<Question> asked_;
};

void fuzz_rdma(std::span<const std::byte> input) {
  const Net net{NetType::o2ib, 0};
  const Nid node{net, 0x0a000005}, peer_nid{net, 0x0a000002};
  Script script{input};
  Stage<RdmaFabric> stage{script};
  sim::RdmaNetwork& network = stage.wires().network;
  network.add_device(peer_nid, verbs_double::Profile::mlx5());  // It can post every request.
  sim::Host& host = stage.add({.nids = {node}, .settings = choose_settings(script)});
  Application application{host, {peer_nid}};

  for (RdmaPeer peer{network, peer_nid, node}; !script.ended(); peer.poll()) {
    const unsigned choice = script.below(8);
    if (choice < 3) application.act(script);
    if (choice >= 3) peer.act(script);
    stage.world.run_for(choice == 7 ? choose_pause(script) : 150us);
  }

  application.require_rest(stage.world);
  application.finish();
  network.verify();
}

}  // namespace

Target rdma_target() { return {fuzz_rdma}; }

}  // namespace ulnet::fuzz
