#include <ulnet/support/errno_range.hpp>

#include "lnet/rpc/checksum.hpp"
#include "lnet/rpc/lane.hpp"

namespace ulnet::rpc {
namespace {

// An idle exchange keeps no more than this for its request, and as much for its reply.
constexpr std::size_t kept_bytes = 8192;

}  // namespace

void Exchange::begin(const Event& event, const RequestId& id, const wire::Header& header) {
  home_ = &lane_;
  id_ = id;
  header_ = header;
  client_ = event.initiator;
  path_ = Path::of(event);
  deadline_ = after(lane_.worker.now(), header.timeout);
  holds_.store(1, std::memory_order_relaxed);
  cancelled_.store(false, std::memory_order_relaxed);
  failure_.store(Errc::ok, std::memory_order_relaxed);
  failed_by_handler_ = false;
}

Pending<> Exchange::transfer(wire::Channel channel, std::span<const Fragment> fragments,
                             std::uint64_t offset) {
  Transfer* transfer = lane_.transfers.take();
  Errc status = Errc::ok;
  try {
    if (transfer == nullptr) transfer = &lane_.transfers.adopt(std::make_unique<Transfer>(lane_));
    status = transfer->prepare(*this, channel, fragments, offset);
  } catch (const std::bad_alloc&) {
    status = Errc::no_memory;
  }
  if (status == Errc::ok) return transfer->launch();
  if (transfer != nullptr) lane_.transfers.give(*transfer);
  note_failure(status);
  return Pending<>{detail::PendingBase{status}};
}

// A client with one NID for us must see all come from the NID that it called.
Path Exchange::bulk_path() const {
  return lane_.worker.is_multi_rail(path_.client) ? Path{path_.client, Nid{}} : path_;
}

Errc Exchange::make_room(std::size_t payload_bytes) {
  payload_bytes_ = payload_bytes;
  if (payload_bytes <= payload_.size()) return Errc::ok;
  auto memory = lane_.worker.node().allocate(std::bit_ceil(payload_bytes));
  if (!memory) return memory.code();
  payload_ = *std::move(memory);
  return Errc::ok;
}

void Exchange::reply(std::span<const Fragment> body, std::int32_t status) {
  const std::size_t room = std::min<std::size_t>(header_.reply_bytes, max_body_bytes);
  std::size_t size = 0;
  for (const Fragment& each : body) {
    if (each.size > room - size) return fail(Errc::too_large);
    if (each.size != 0 && each.data == nullptr) return fail(Errc::invalid_argument);
    size += each.size;
  }
  if (lane_.worker.node().is_device_memory(body)) return fail(Errc::not_supported);
  const std::size_t prefix_bytes = header_.checksum ? wire::checksum_bytes : 0;
  if (const Errc error = make_room(prefix_bytes + size); error != Errc::ok) return fail(error);
  std::byte* out = payload_.data() + prefix_bytes;
  for (const Fragment& each : body) {
    out = std::copy_n(static_cast<const std::byte*>(each.data), each.size, out);
  }
  answer_ = {wire::Answer::Kind::reply, status};
  if (header_.checksum) {
    const auto copied = payload_.bytes().subspan(prefix_bytes, size);
    store(payload_.bytes(), le32{Checksum{answer_.bits()}.add(copied).value()});
  }
  run_on(lane_.worker, [this] { end_hold(); });
}

void Exchange::fail_for_handler(Errc error) {
  const Errc given = exact_errc(static_cast<int>(error));
  // A handler that only passes on the error of its transfer has not caused it.
  failed_by_handler_ = failure_.exchange(given) != given;
  fail(given);
}

void Exchange::fail(Errc error) {
  note_failure(error);
  run_on(lane_.worker, [this] {
    for (Transfer& transfer : transfers) transfer.cancel();
    end_hold();
  });
}

void Exchange::repeat(wire::Answer answer, std::span<const std::byte> payload) {
  answer_ = answer;
  if (const Errc error = make_room(payload.size()); error != Errc::ok) return note_failure(error);
  std::copy(payload.begin(), payload.end(), payload_.data());
}

void Exchange::note_failure(Errc error) {
  Errc none = Errc::ok;
  failure_.compare_exchange_strong(none, error);
}

void Exchange::cancel() {
  cancelled_ = true;
  for (Transfer& transfer : transfers) transfer.cancel();
}

void Exchange::end_hold() {
  if (holds_.fetch_sub(1, std::memory_order_acq_rel) == 1) send_answer();
}

// It goes back the way that the latest copy of the request came. If that path breaks the client
// knows, and asks again.
void Exchange::send_answer() {
  if (const Errc failure = failure_.load(std::memory_order_relaxed); failure != Errc::ok) {
    answer_ = wire::Answer::failure(failure, failed_by_handler_);
    payload_bytes_ = 0;
  }
  if (auto slot = lane_.shared->history.slot(id_);
      slot.record() != nullptr && slot.record()->running == this) {
    slot.finish(answer_, payload_.bytes().first(payload_bytes_));
  }
  ++generation_;
  lane_.places.take(client_.nid, payload_bytes_ / kept_bytes);
  if (is_cancelled() ||
      !lane_.answer(path_, id_, answer_, payload_.fragment(0, payload_bytes_), *this)) {
    recycle();
  }
}

void Exchange::on_event(const Event& event) {
  if (event.released) recycle();
}

void Exchange::recycle() {
  if (payload_.size() > kept_bytes) payload_ = {};
  if (body_.capacity() > kept_bytes) body_ = decltype(body_){};
  const auto last_to_go = std::move(home_);
  lane_.end_exchange(*this, 1 + payload_bytes_ / kept_bytes);
}

std::uint32_t Request::opcode() const { return exchange_->header().opcode; }
std::span<const std::byte> Request::body() const { return exchange_->body(); }
ProcessId Request::client() const { return exchange_->client(); }
RequestId Request::id() const { return exchange_->id(); }
bool Request::may_be_duplicate() const { return exchange_->header().resent; }
TimePoint Request::deadline() const { return exchange_->deadline(); }
bool Request::is_cancelled() const { return exchange_->is_cancelled(); }
unsigned Request::worker() const { return exchange_->lane().worker.index(); }
std::uint64_t Request::bulk_source_bytes() const { return exchange_->header().source.size_bytes; }
std::uint64_t Request::bulk_sink_bytes() const { return exchange_->header().sink.size_bytes; }

Pending<> Request::read_bulk(const Sink& to, std::uint64_t offset) {
  return exchange_->transfer(wire::Channel::source, to.fragments(), offset);
}

Pending<> Request::write_bulk(const Source& from, std::uint64_t offset) {
  return exchange_->transfer(wire::Channel::sink, from.fragments(), offset);
}

void Request::reply(const Source& body, std::int32_t status) {
  std::exchange(exchange_, nullptr)->reply(body.fragments(), status);
}

void Request::fail(Errc error) { std::exchange(exchange_, nullptr)->fail_for_handler(error); }

}  // namespace ulnet::rpc
