#include "lnd_ofi/data/endpoint.hpp"

#include <rdma/fi_errno.h>
#include <sys/epoll.h>

#include <ulnet/support/format.hpp>

#include "lnd_ofi/data/connection_table.hpp"

namespace ulnet::ofi {
namespace {

using namespace std::chrono_literals;

// A busy worker looks at its control sockets this often, since each look is a system call.
constexpr Duration line_interval = 1ms;
// For the frames that a peer sent before it closed its control socket.
constexpr Duration drain_time = 20ms;
// For the provider to give up the operations to a dead peer, before the Fabric is shut instead.
// It comes on top of lnd::release_grace.
constexpr Duration ending_time = 100ms;

template <class Owner>
Connection& connection_of(const Owner& send_or_receive) {
  return *reinterpret_cast<Connection*>(send_or_receive.scratch[0]);
}

class OfiEndpoint final : public lnd::Endpoint {
 public:
  OfiEndpoint(Site& site, unsigned worker, lnd::Host& host)
      : shared_(site.workers[worker]), worker_(site, worker, host) {}

  Result<void> start() {
    agenda_.lines.reset(::epoll_create1(EPOLL_CLOEXEC));
    wait_.reset(::epoll_create1(EPOLL_CLOEXEC));
    if (!watch(agenda_.lines.get())) {
      return fail_errno(errno, "cannot wait for {}", worker_.site.settings.nid);
    }
    return open_fabric();
  }

  void send(lnd::Send& send) override {
    if (Connection* connection = table_.find(send.next_hop)) return connection->send(send);
    Connection* added = nullptr;
    if (!if_memory_allows([&] { added = &table_.add(send.next_hop); })) {
      return worker_.host.sent(send, {Errc::no_memory, lnd::Health::local_error, true});
    }
    added->send(send);
    if (fabric().is_open() || reopen_fabric()) added->dial();
  }

  void flush(TimePoint now) override {
    worker_.now = now;
    if (!agenda_.ready.empty()) last_activity_ = now;
    while (!agenda_.ready.empty()) {
      Connection& connection = agenda_.ready.front();
      agenda_.ready.pop_front();
      connection.pump(false);
    }
  }

  bool poll(TimePoint now) override {
    worker_.now = now;
    if (must_reopen_) [[unlikely]]
      reopen_fabric();
    // Left until now, so that it does not delay an answer.
    if (worker_.receive_buffers.has_spent() && fabric().is_open()) {
      worker_.receive_buffers.post_spent(fabric());
    }
    if (!agenda_.owing.empty()) pump_all(agenda_.owing);
    bool busy = now >= next_look_ && look_around();
    const bool completed = fabric().is_open() && take_completions();
    if (std::exchange(has_slept_, false) && !completed) busy |= take_line_events();
    if (!shared_.calls.empty()) [[unlikely]]
      busy |= take_calls();
    if (!agenda_.ending.empty()) [[unlikely]]
      busy |= end_connections(completed);
    if (!agenda_.blocked.empty() && (completed || now >= next_retry_)) [[unlikely]] {
      next_retry_ = now + nap();
      pump_all(agenda_.blocked);
    }
    busy |= completed;
    if (busy) last_activity_ = now;
    return busy || !agenda_.ready.empty();
  }

  void resume(lnd::Receive& receive) override { connection_of(receive).resume(receive); }
  void abort(lnd::Send& send, bool expired) override { connection_of(send).abort(send, expired); }
  void abort_receive(lnd::Receive& receive) override {
    connection_of(receive).abort_receive(receive);
  }

  lnd::Channel* channel_to(const ProcessId& peer) override {
    Connection* connection = table_.find(peer);
    return connection != nullptr && connection->is_open() && connection->peer() == peer ? connection
                                                                                        : nullptr;
  }

  void probe(const ProcessId& peer) override {
    if (Connection* connection = table_.find(peer)) connection->probe();
  }

  void disconnect(const ProcessId& peer) override {
    if (Connection* connection = table_.find(peer)) {
      connection->fail({Errc::timed_out, lnd::Health::network_timeout, "this node gave it up"});
    }
  }

  lnd::Wait prepare_wait(TimePoint now) override {
    worker_.now = now;
    has_slept_ = true;
    pump_all(agenda_.owing);
    if (!agenda_.ready.empty() || !shared_.calls.empty() || must_reopen_) return {.busy = true};
    if (!fabric().is_open()) return {.deadline = table_.empty() ? TimePoint::max() : now + nap()};
    worker_.receive_buffers.post_spent(fabric());
    const Handles& handles = fabric().handles();
    if (fid* queue = &handles.completions->fid;
        handles.wait_fd >= 0 && fi_trywait(handles.fabric.get(), &queue, 1) != 0) {
      return {.busy = true};
    }
    if (table_.empty()) return {};
    const bool must_poll = handles.wait_fd < 0 || !agenda_.blocked.empty() ||
                           !agenda_.ending.empty() || worker_.receive_buffers.has_spent();
    if (must_poll) return {.deadline = now + nap()};
    return {.deadline =
                agenda_.checked.empty() ? TimePoint::max() : std::max(next_check_, next_look_)};
  }

  int wait_fd() const override { return wait_.get(); }

  void close() override {
    if_memory_allows([&] { table_.for_each([](Connection& each) { each.acknowledge_all(); }); });
    shut_fabric();
    table_.for_each([&](Connection& each) {
      each.close();
      table_.remove(each);
    });
  }

 private:
  Fabric& fabric() { return worker_.fabric; }

  bool watch(int fd) {
    epoll_event event{EPOLLIN, {}};
    return ::epoll_ctl(wait_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
  }

  // How long to wait for something that no descriptor announces. It grows while nothing happens.
  Duration nap() const {
    return std::clamp<Duration>((worker_.now - last_activity_) / 4, 20us, 2ms);
  }

  Result<void> open_fabric() {
    auto opened = fabric().open();
    if (opened) opened = worker_.receive_buffers.post_all(fabric());
    if (opened && fabric().handles().wait_fd >= 0 && !watch(fabric().handles().wait_fd)) {
      opened = fail_errno(errno, "cannot wait for the provider");
    }
    if (!opened) fabric().shut();
    shared_.has_fabric = static_cast<bool>(opened);
    return opened;
  }

  void shut_fabric() {
    if (!fabric().is_open()) return;
    ::epoll_ctl(wait_.get(), EPOLL_CTL_DEL, fabric().handles().wait_fd, nullptr);
    fabric().shut();
    table_.for_each([](Connection& each) { each.fabric_was_shut(); });
  }

  // A failure ends all connections, and the next one tries again.
  bool reopen_fabric() {
    must_reopen_ = false;
    ++worker_.tally.fabric_reopenings;
    const auto opened = open_fabric();
    if (!opened) worker_.site.node.log(LogLevel::error, opened.error().message());
    table_.for_each([&](Connection& each) {
      opened ? each.fabric_was_opened()
             : each.fail({opened.code(), lnd::Health::local_error, opened.error().message()});
    });
    return static_cast<bool>(opened);
  }

  template <class Connections>
  void pump_all(Connections& list) {
    for (Connections all = std::move(list); !all.empty();) all.front().pump(true);
  }

  bool take_completions() {
    fid_cq* queue = fabric().handles().completions.get();
    std::array<fi_cq_msg_entry, 32> entries;
    const ssize_t count = fi_cq_read(queue, entries.data(), entries.size());
    for (ssize_t i = 0; i < count; ++i) complete(entries[i].op_context, entries[i].len, 0);
    if (count != -FI_EAVAIL) return count > 0;
    // Newer releases have a longer entry, and some providers fill it whatever was asked for.
    struct {
      fi_cq_err_entry entry;
      std::array<std::uint64_t, 8> room;
    } failed{};
    if (fi_cq_readerr(queue, &failed.entry, 0) != 1) return false;
    complete(failed.entry.op_context, 0,
             failed.entry.err != 0 ? -std::abs(failed.entry.err) : -FI_EIO);
    return true;
  }

  void complete(void* context, std::size_t size, int error) {
    // An injected frame has no context. Its connection repeats it for want of an acknowledgement.
    if (context == nullptr) return ++worker_.tally.provider_errors;
    auto& operation = *static_cast<Operation*>(context);
    if (operation.kind != Operation::receive) {
      if (operation.posted) operation.connection->completed(operation, error);
      return;
    }
    auto& buffer = static_cast<ReceiveBuffers::Buffer&>(operation);
    worker_.receive_buffers.give_back(buffer);
    const std::span<const std::byte> frame{buffer.data, size};
    if (size >= sizeof(FrameHeader) && size <= worker_.provider.frame_bytes) {
      const auto header = load<FrameHeader>(frame);
      if (Connection* connection = table_.find(header)) {
        return connection->take_frame(header, frame.subspan(sizeof header));
      }
    }
    ++worker_.tally.frames_stray;
  }

  bool look_around() {
    next_look_ = worker_.now + line_interval;
    fabric().follow_regions();
    const bool busy = take_line_events();
    if (worker_.now < next_check_) return busy;
    next_check_ = worker_.now + lnd::check_interval;
    for (auto next = agenda_.checked.begin(); next != agenda_.checked.end();) next++->check();
    return busy;
  }

  bool take_line_events() {
    std::array<epoll_event, 64> events;
    const int count = ::epoll_wait(agenda_.lines.get(), events.data(), events.size(), 0);
    for (int i = 0; i < count; ++i) static_cast<Connection*>(events[i].data.ptr)->line_is_ready();
    if (count == std::ssize(events)) next_look_ = worker_.now;
    return count > 0;
  }

  bool take_calls() {
    for (const auto& call : shared_.calls.take()) take_call(call);
    return true;
  }

  void take_call(const std::shared_ptr<Call>& call) {
    // `ulnetctl doctor` sends a hello without an address, to learn whether it would be admitted.
    if (!call->hello.address.empty() && (fabric().is_open() || reopen_fabric())) {
      return table_.take_call(call);
    }
    worker_.site.refuse(call->line, Refusal::no_fabric);
  }

  // A connection that has failed ends as soon as the provider has let go of its memory. If that
  // takes too long the Fabric is shut, and the other connections go on in a new one.
  bool end_connections(bool has_traffic) {
    bool must_shut = fabric().is_cluttered();
    for (Connection& each : agenda_.ending) {
      const bool is_overdue = worker_.now >= each.failed_at() + ending_time;
      if (is_overdue || (!has_traffic && worker_.now >= each.failed_at() + drain_time)) {
        each.stop_draining();
      }
      must_shut |= is_overdue && each.has_lent_memory();
    }
    if (must_shut) shut_fabric();
    bool busy = false;
    for (auto next = agenda_.ending.begin(); next != agenda_.ending.end();) {
      Connection& each = *next++;
      if (each.is_draining() || each.has_lent_memory()) continue;
      busy = true;
      each.end();
      worker_.host.peer_lost(each.peer(), each.failure().status, each.failure().why);
      if (each.next_call) shared_.calls.post(each.next_call);
      table_.remove(each);
    }
    // Opening is slow, so it waits until this turn has given the memory back to its owners.
    must_reopen_ |= must_shut;
    return busy;
  }

  Site::Worker& shared_;
  WorkerState worker_;
  Connection::Agenda agenda_;
  ConnectionTable table_{worker_, agenda_};
  UniqueFd wait_;  // An epoll of the control sockets' epoll and the provider's descriptor.
  TimePoint next_look_, next_check_, next_retry_, last_activity_;
  bool has_slept_ = false, must_reopen_ = false;
};

}  // namespace

Result<std::unique_ptr<lnd::Endpoint>> open_fabric_endpoint(Site& site, unsigned worker,
                                                            lnd::Host& host) {
  auto endpoint = std::make_unique<OfiEndpoint>(site, worker, host);
  if (const auto started = endpoint->start(); !started) return started.error();
  return endpoint;
}

}  // namespace ulnet::ofi
