#pragma once

#include <boost/intrusive/list.hpp>

#include "lnd_tcp/endpoint/bulk_pace.hpp"
#include "lnd_tcp/endpoint/counters.hpp"
#include "lnd_tcp/endpoint/link.hpp"

namespace ulnet::tcp {

// Moves bytes between a worker's connections and its engine. It visits only connections that have
// work, and all of them share its buffers.
class Pump {
 public:
  class Owner {
   public:
    // The link must be closed, but not from inside this call.
    virtual void broke(Link& link, Errc status, std::string_view why) = 0;
    // The link needs a look by then: it has a frame half read or held, bytes that the peer has yet
    // to acknowledge, or a signal to act on.
    virtual void visit_by(Link& link, TimePoint due) = 0;

   protected:
    ~Owner() = default;
  };

  Pump(Engine& engine, lnd::Host& host, Owner& owner, WorkerCounters& counters,
       std::size_t slice_bytes);

  Result<void> add(Connection& connection);
  void remove(Connection& connection, bool reset);

  // Call after pushing to a connection's writer.
  void has_output(Connection& connection) {
    if (connection.to_write.is_linked() || connection.full) return;
    // Small messages leave ahead of bulk, which keeps the worker in the kernel for long.
    connection.is_bulk_out() ? to_write_.push_back(connection) : to_write_.push_front(connection);
  }
  // Call for a small PUT or REPLY: for a while, bulk makes way for more of them.
  void has_small_payload() { pace_.saw_small_payload(); }
  void resume(Connection& connection);

  // Each gives every connection that has work one system call's worth, as far as the pace of bulk
  // allows. poll() reads, and then goes on with the bulk that write() has begun or left.
  bool poll(TimePoint now);
  void write(TimePoint now) { write_listed(to_write_, now); }
  // Delivers all that has arrived on a connection that is about to close.
  void drain(Connection& connection, TimePoint now);

  bool has_work() const { return !to_read_.empty() || !to_write_.empty() || !to_go_on_.empty(); }
  // Returns whether the worker may sleep.
  bool prepare_wait();
  bool sleep(int bell_fd, TimePoint deadline);

 private:
  template <ListHook Connection::*Hook>
  using List =
      boost::intrusive::list<Connection, boost::intrusive::member_hook<Connection, ListHook, Hook>,
                             boost::intrusive::constant_time_size<false>>;
  using ReadList = List<&Connection::to_read>;
  using WriteList = List<&Connection::to_write>;

  // One transfer, between its planning and its result.
  struct Plan {
    Connection* connection;
    std::size_t size_bytes;
    std::size_t direct_bytes;  // Of a read: so many go to the message, and the rest to `buffer`.
    std::byte* buffer;
  };

  void collect();
  void has_input(Connection& connection);
  // So that the application hears of a small payload at once. Never in two polls in a row.
  bool bulk_must_wait() const { return small_payload_read_ && !bulk_has_waited_; }
  bool read(TimePoint now);
  bool read_listed(TimePoint now);
  [[gnu::noinline]] bool read_in_turn(TimePoint now);
  [[gnu::flatten, gnu::noinline]] bool read_one(Connection& connection, TimePoint now);
  [[gnu::noinline]] bool read_batch(std::span<Connection* const> connections, TimePoint now);
  Plan plan_read(Connection& connection, Gather& space, TimePoint now);
  bool finish_read(const Plan& plan, std::ptrdiff_t result, TimePoint now);
  void deliver(Connection& connection, std::span<const std::byte> bytes);
  [[gnu::cold, gnu::noinline]] void keep_surplus(Connection& connection,
                                                 std::span<const std::byte> bytes);
  [[gnu::noinline]] void acknowledge_cookies(Link& link);
  [[gnu::cold, gnu::noinline]] void take_signals(Connection& connection, TimePoint now);
  [[gnu::cold, gnu::noinline]] bool read_failed(const Plan& plan, std::ptrdiff_t result);
  [[gnu::cold, gnu::noinline]] void write_failed(const Plan& plan,
                                                 const Engine::Transfer& transfer);
  void transfer_failed(Link& link, std::ptrdiff_t result);
  [[gnu::noinline]] void deliver_surplus(Connection& connection, TimePoint now);
  void settle(Connection& connection, TimePoint now);
  void note_activity(Connection& connection);
  void forget_favourite();
  void write_listed(WriteList& list, TimePoint now);
  [[gnu::noinline]] void write_in_turn(WriteList& list, TimePoint now);
  [[gnu::flatten, gnu::noinline]] void write_one(Connection& connection, TimePoint now);
  [[gnu::noinline]] void write_batch(std::span<Connection* const> connections, TimePoint now);
  Plan plan_write(Connection& connection, Gather& space, TimePoint now);
  void finish_write(const Plan& plan, const Engine::Transfer& transfer, TimePoint now);
  Gather share(std::size_t index, std::size_t count);

  Engine& engine_;
  lnd::Host& host_;
  Owner& owner_;
  WorkerCounters& counters_;
  std::size_t batch_size_;
  BulkPace pace_;

  std::vector<Connection*> by_stream_;
  ReadList to_read_;
  WriteList to_write_;
  WriteList to_go_on_;  // Those with bulk that is left for poll(), though the socket has room.

  // While one connection brings all the traffic, reading it blind saves a system call a message.
  Connection* favourite_ = nullptr;
  unsigned favourite_streak_ = 0;
  bool favourite_muted_ = false;
  unsigned blind_turns_left_ = 0;
  TimePoint blind_until_{};
  bool collected_asleep_ = false;  // The next read need not ask the engine.

  bool small_payload_read_ = false;                           // In this poll.
  bool bulk_has_waited_ = false;                              // In the last one.
  std::size_t bulk_read_bytes_ = 0, bulk_written_bytes_ = 0;  // Since this poll began.

  std::unique_ptr<std::byte[]> buffer_;  // Reads and writes never overlap, so they share it.
  std::vector<iovec> entries_;
  FrameReader::Harvest harvest_;
  std::vector<Bytes> spare_surplus_;
};

}  // namespace ulnet::tcp
