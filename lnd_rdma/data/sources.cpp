#include "lnd_rdma/data/sources.hpp"

#include "lnd_rdma/data/immediates.hpp"

namespace ulnet::rdma {
namespace {

// So that a transfer's buffer does not wait for many megabytes behind it.
constexpr std::size_t bytes_between_signals = 256 << 10;

bool keep_descriptor(Transfer& transfer, const Descriptor& sink) {
  return if_memory_allows(
      [&] { transfer.remote.assign(sink.fragments.begin(), sink.fragments.end()); });
}

}  // namespace

void Sources::post_put_request(lnd::Send& send) {
  Transfer& transfer = transfers_.start(Transfer::State::awaiting_put_ack);
  transfer.send = &send;
  out_.post(FrameType::put_request, {}, [&](FrameBuffer frame, std::uint8_t credits) {
    return out_.codec.put_request(frame, credits, send.header, transfer.cookie);
  });
  ++out_.tally.sends_rdma;
}

Fault Sources::take_put_answer(const Frame& frame) {
  Transfer* const transfer = transfers_.find(frame.cookie, Transfer::State::awaiting_put_ack);
  if (transfer == nullptr) return "an answer to no PUT_REQ";
  if (frame.type == FrameType::put_nak) {
    if (frame.status < 0) transfer->outcome = Transfers::outcome_of_status(frame.status);
    transfers_.finish(*transfer);
    return nullptr;
  }

  if (!keep_descriptor(*transfer, frame.sink)) return out_of_memory;

  transfer->last_message = FrameType::put_done;
  if (transfer->abandoned) {
    start_writing(*transfer, frame, {});
    transfer->fail_writing(Errc::cancelled, lnd::Health::ok);
    return nullptr;
  }

  // The sink's length is the amount to write: it may truncate.
  const lnd::Payload& data = transfer->send->payload;
  const std::uint64_t wanted = frame.sink.total_bytes();
  start_writing(*transfer, frame, data.slice(0, std::min<std::uint64_t>(wanted, data.size())));
  if (wanted > data.size()) transfer->fail_writing(Errc::protocol_error, lnd::Health::remote_error);
  return nullptr;
}

Fault Sources::take_get_request(const Frame& frame) {
  Transfer* const spare = transfers_.spare();
  if (spare == nullptr || !keep_descriptor(*spare, frame.sink)) return out_of_memory;
  const lnd::Verdict verdict = out_.worker.host.arrived(frame.header, out_.codec.peer(), true);
  if (verdict.kind == lnd::Verdict::protocol_error) return unacceptable_header;
  assert(verdict.kind != lnd::Verdict::hold);
  out_.credits.release();

  const bool matched = verdict.kind == lnd::Verdict::place;
  const lnd::Payload data = matched ? verdict.receive->payload : lnd::Payload{};
  Transfer& transfer = transfers_.start(Transfer::State::preparing);
  if (matched) transfer.serve(*verdict.receive);
  transfer.last_message = FrameType::get_done;
  start_writing(transfer, frame, data);
  if (!matched) {
    transfer.fail_writing(Errc::no_match, lnd::Health::ok);
  } else if (data.size() > frame.sink.total_bytes()) {
    transfer.fail_writing(Errc::protocol_error, lnd::Health::remote_error);
  } else if (!data.empty()) {
    ++out_.tally.sends_rdma;
  }
  return nullptr;
}

void Sources::start_writing(Transfer& transfer, const Frame& frame, const lnd::Payload& data) {
  transfer.state = Transfer::State::preparing;
  transfer.peer_cookie = frame.peer_cookie;
  transfer.source.rest = data;
  transfer.remote_index = 0;
  transfer.remote_key = frame.sink.rkey;
  transfer.invalidate_remote_key = frame.sink.may_invalidate;
  transfer.last_status = static_cast<std::int32_t>(data.size());
  writes_.push_back(transfer);
}

void Sources::refuse_put(Transfer& transfer, Errc status) {
  transfer.state = Transfer::State::writing;
  transfer.last_message = FrameType::put_nak;
  transfer.last_status = -static_cast<std::int32_t>(status);
  writes_.push_back(transfer);
  if (lnd::Receive* receive = std::exchange(transfer.receive, nullptr)) {
    out_.worker.host.received(*receive, status);
  }
}

void Sources::post_writes() {
  while (!writes_.empty() && out_.can_post(1)) {
    Transfer& transfer = *writes_.front();
    if (transfer.source.rest.empty()) {
      writes_.pop_front();
      post_last_message(transfer);
    } else if (transfer.state == Transfer::State::writing) {
      post_write(transfer);
    } else {
      // A peer that posts no buffer for the DONE holds its sources, and must hold up nobody else.
      Lease& lease = transfer.source.lease;
      lease.may_exceed_budget = transfers_.staged_sources == 0;
      const Errc status = out_.worker.device->bulk.prepare(transfer.source);
      if (status == Errc::busy) return out_.starve();
      if (lease.charged_bytes != 0) ++transfers_.staged_sources;
      if (status != Errc::ok) transfer.fail_writing(status, lnd::Health::local_error);
      transfer.state = Transfer::State::writing;
    }
  }
}

// One write stays inside one of the sink's fragments, and gathers as many of ours as it can.
void Sources::post_write(Transfer& transfer) {
  while (transfer.remote[transfer.remote_index].size == 0) ++transfer.remote_index;
  RemoteFragment& target = transfer.remote[transfer.remote_index];
  lnd::Payload& rest = transfer.source.rest;
  const ibv_mr* const staged = transfer.source.staged_region();
  bool unregistered = false;
  const InRegions in_regions{out_.worker.device->regions, unregistered};
  const auto entry_of = [&](Bytes piece, ibv_sge& entry) {
    if (staged != nullptr) entry.lkey = staged->lkey;
    return staged != nullptr || in_regions(piece, entry);
  };
  unsigned count = 0;
  const std::uint32_t size = gather(rest.slice(0, std::min(rest.size(), target.size)),
                                    out_.queue.next_entries(), count, out_.max_gather, entry_of);
  // The application has given up the registration under its own message.
  if (unregistered) return transfer.fail_writing(Errc::invalid_argument, lnd::Health::local_error);

  out_.queue.add(IBV_WR_RDMA_WRITE, count, 0).wr.rdma = {target.address, transfer.remote_key};
  target.address += size;
  target.size -= size;
  rest = rest.from(size);
  unsignalled_bytes_ += size;
  ++out_.tally.rdma_writes;
}

void Sources::post_last_message(Transfer& transfer) {
  if (transfer.last_message == FrameType::put_nak) out_.credits.release();
  const auto encode = [&](FrameBuffer frame, std::uint8_t credits) {
    return out_.codec.completion(frame, credits, transfer.last_message, transfer.peer_cookie,
                                 transfer.last_status);
  };
  ibv_send_wr& request = out_.post(transfer.last_message, {.transfer = &transfer}, encode);
  if (transfer.invalidate_remote_key) {
    request.opcode = IBV_WR_SEND_WITH_INV;
    request.invalidate_rkey = transfer.remote_key;
    ++out_.tally.sends_with_invalidate;
  }
  if (unsignalled_bytes_ >= bytes_between_signals) {
    out_.queue.signal(request);
    unsignalled_bytes_ = 0;
  }
}

}  // namespace ulnet::rdma
