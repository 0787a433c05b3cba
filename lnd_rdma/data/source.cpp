// The sending end of a bulk transfer: ask for a sink or be given one, write it, say DONE.
#include "lnd_rdma/data/worker_state.hpp"

namespace ulnet::rdma {
namespace {

// So that a transfer's buffer does not wait for many megabytes behind it.
constexpr std::size_t bytes_between_signals = 256 << 10;

}  // namespace

// Returns false if the request has to wait.
bool Connection::post_request(lnd::Send& send) {
  if (!credits_.can_send_request()) {
    ++tally_.credit_waits;
    return false;
  }
  if (!can_post(2)) return false;
  if (worker_.transfers.spare() == nullptr) {
    starve();
    return false;
  }
  if (send.header.type == wire::MessageType::get) return post_get_request(send);

  Transfer& transfer = start_transfer(Transfer::State::awaiting_put_ack);
  transfer.send = &send;
  SendSlot& slot = worker_.device->slots.take();
  post_frame(slot, codec_.put_request(slot.bytes(), credits_.send(FrameType::put_request),
                                      send.header, transfer.cookie));
  send_queue_.expect_answer();
  ++tally_.sends_rdma;
  return true;
}

Fault Connection::take_put_answer(const Frame& frame) {
  Transfer* const transfer = find_transfer(frame.cookie, Transfer::State::awaiting_put_ack);
  if (transfer == nullptr) return "an answer to no PUT_REQ";
  if (frame.type == FrameType::put_nak) {
    if (frame.status < 0) transfer->outcome = outcome_of_status(frame.status);
    finish(*transfer);
    return nullptr;
  }

  if (!keep_descriptor(*transfer, frame.sink)) return out_of_memory;

  transfer->last_message = FrameType::put_done;
  if (transfer->abandoned) {
    start_writing(*transfer, frame, {});
    fail_writing(*transfer, Errc::cancelled, lnd::Health::ok);
    return nullptr;
  }

  // The sink's length is the amount to write: it may truncate.
  const lnd::Payload& data = transfer->send->payload;
  const std::uint64_t wanted = frame.sink.total_bytes();
  start_writing(*transfer, frame, data.slice(0, std::min<std::uint64_t>(wanted, data.size())));
  if (wanted > data.size())
    fail_writing(*transfer, Errc::protocol_error, lnd::Health::remote_error);
  return nullptr;
}

Fault Connection::take_get_request(const Frame& frame) {
  Transfer* const spare = worker_.transfers.spare();
  if (spare == nullptr || !keep_descriptor(*spare, frame.sink)) return out_of_memory;
  const lnd::Verdict verdict = worker_.host.arrived(frame.header, peer(), true);
  if (verdict.kind == lnd::Verdict::protocol_error) return unacceptable_header;
  assert(verdict.kind != lnd::Verdict::hold);
  credits_.release();

  const bool matched = verdict.kind == lnd::Verdict::place;
  const lnd::Payload data = matched ? verdict.receive->payload : lnd::Payload{};
  Transfer& transfer = start_transfer(Transfer::State::preparing);
  if (matched) transfer.serve(*verdict.receive);
  transfer.last_message = FrameType::get_done;
  start_writing(transfer, frame, data);
  if (!matched) {
    fail_writing(transfer, Errc::no_match, lnd::Health::ok);
  } else if (data.size() > frame.sink.total_bytes()) {
    fail_writing(transfer, Errc::protocol_error, lnd::Health::remote_error);
  } else if (!data.empty()) {
    ++tally_.sends_rdma;
  }
  return nullptr;
}

bool Connection::keep_descriptor(Transfer& transfer, const Descriptor& sink) {
  return if_memory_allows(
      [&] { transfer.remote.assign(sink.fragments.begin(), sink.fragments.end()); });
}

void Connection::start_writing(Transfer& transfer, const Frame& frame, const lnd::Payload& data) {
  transfer.state = Transfer::State::preparing;
  transfer.peer_cookie = frame.peer_cookie;
  transfer.source.rest = data;
  transfer.remote_index = 0;
  transfer.remote_key = frame.sink.rkey;
  transfer.invalidate_remote_key = frame.sink.may_invalidate;
  transfer.last_status = static_cast<std::int32_t>(data.size());
  writes_.push_back(transfer);
}

// The DONE carries the error, and the connection stays up.
void Connection::fail_writing(Transfer& transfer, Errc status, lnd::Health health) {
  transfer.source.rest = {};
  transfer.last_status = -static_cast<std::int32_t>(status);
  transfer.outcome = {status, health};
}

void Connection::post_writes() {
  while (!writes_.empty() && can_post(1)) {
    Transfer& transfer = *writes_.front();
    if (transfer.source.rest.empty()) {
      writes_.pop_front();
      post_last_message(transfer);
    } else if (transfer.state == Transfer::State::writing) {
      post_write(transfer);
    } else {
      // A peer that posts no buffer for the DONE holds its sources, and must hold up nobody else.
      Lease& lease = transfer.source.lease;
      lease.may_exceed_budget = staged_sources_ == 0;
      const Errc status = worker_.device->bulk.prepare(transfer.source);
      if (status == Errc::busy) return starve();
      if (lease.charged_bytes != 0) ++staged_sources_;
      if (status != Errc::ok) fail_writing(transfer, status, lnd::Health::local_error);
      transfer.state = Transfer::State::writing;
    }
  }
}

// One write stays inside one of the sink's fragments, and gathers as many of ours as it can.
void Connection::post_write(Transfer& transfer) {
  while (transfer.remote[transfer.remote_index].size == 0) ++transfer.remote_index;
  RemoteFragment& target = transfer.remote[transfer.remote_index];
  lnd::Payload& rest = transfer.source.rest;
  const ibv_mr* const staged = transfer.source.staged_region();
  RegionView& regions = worker_.device->regions;
  regions.refresh();

  ibv_sge* const entries = send_queue_.next_entries();
  unsigned count = 0;
  std::uint32_t size = 0;
  for (const auto piece : rest.slice(0, std::min(rest.size(), target.size))) {
    ibv_sge entry{address_of(piece.data()), static_cast<std::uint32_t>(piece.size()), 0};
    if (staged != nullptr) {
      entry.lkey = staged->lkey;
    } else if (const RegionKey* region = regions.find(piece)) {
      entry.addr += region->shift;
      entry.lkey = region->lkey;
    } else {  // The application has given up the registration under its own message.
      return fail_writing(transfer, Errc::invalid_argument, lnd::Health::local_error);
    }
    ibv_sge* const last = count != 0 ? &entries[count - 1] : nullptr;
    if (last != nullptr && last->lkey == entry.lkey && last->addr + last->length == entry.addr) {
      last->length += entry.length;
    } else if (count == max_gather_) {
      break;
    } else {
      entries[count++] = entry;
    }
    size += entry.length;
  }

  send_queue_.add(IBV_WR_RDMA_WRITE, count, 0, {}).wr.rdma = {target.address, transfer.remote_key};
  target.address += size;
  target.size -= size;
  rest = rest.from(size);
  unsignalled_bytes_ += size;
  ++tally_.rdma_writes;
}

void Connection::post_last_message(Transfer& transfer) {
  if (transfer.last_message == FrameType::put_nak) credits_.release();
  SendSlot& slot = worker_.device->slots.take();
  ibv_send_wr& request = post_frame(
      slot,
      codec_.completion(slot.bytes(), credits_.send(transfer.last_message), transfer.last_message,
                        transfer.peer_cookie, transfer.last_status),
      {.transfer = &transfer});
  if (transfer.invalidate_remote_key) {
    request.opcode = IBV_WR_SEND_WITH_INV;
    request.invalidate_rkey = transfer.remote_key;
    ++tally_.sends_with_invalidate;
  }
  if (unsignalled_bytes_ >= bytes_between_signals) {
    send_queue_.signal(request);
    unsignalled_bytes_ = 0;
  }
}

}  // namespace ulnet::rdma
