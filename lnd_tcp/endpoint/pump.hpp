#pragma once

#include "lnd_tcp/endpoint/bulk_pace.hpp"
#include "lnd_tcp/endpoint/peer_table.hpp"

namespace ulnet::tcp {

// Moves bytes between a worker's connections and its engine. It visits only connections that have
// work, and all of them share its buffers.
class Pump {
 public:
  Pump(Engine& engine, lnd::Host& host, PeerTable& peers, WorkerCounters& counters,
       std::size_t slice_bytes);

  Result<void> add(Connection& connection);
  void remove(Connection& connection, bool reset);
  // A descriptor that is not read, and only has to end a sleep. The engine owns it either way.
  Result<void> add_bell(StreamId bell);
  // Whether it has become readable since the last call.
  bool take_bell() { return std::exchange(bell_has_rung_, false); }

  // Call after pushing to a connection's writer.
  void has_output(Connection& connection) {
    if (connection.to_write.is_linked() || connection.full) return;
    // Small messages leave ahead of bulk, which keeps the worker in the kernel for long.
    connection.is_bulk_out() ? to_write_.push_back(connection) : to_write_.push_front(connection);
  }
  // Call for a small PUT or REPLY: for a while, bulk makes way for more of them.
  void has_small_payload() { pace_.saw_small_payload(); }
  void resume(Connection& connection);
  // As Channel::send_copy().
  bool send_copy(Connection& connection, const wire::Header& header, const lnd::Payload& payload);
  void send_keepalive(Peer& peer, TimePoint now);

  // Each gives every connection that has work one system call's worth, as far as the pace of bulk
  // allows. poll() reads, and then goes on with the bulk that write() has begun or left.
  bool poll(TimePoint now);
  void write(TimePoint now) { write_listed(to_write_, now); }
  // Writes what send_copy() has taken, and nothing else.
  [[gnu::flatten, gnu::noinline]] void write_copies(Connection& connection, TimePoint now);
  // Delivers all that has arrived on a connection that is about to close.
  void drain(Connection& connection, TimePoint now);

  bool has_work() const { return !to_read_.empty() || !to_write_.empty() || !to_go_on_.empty(); }
  // Returns whether the worker may sleep.
  bool prepare_wait();
  bool sleep(int bell_fd, TimePoint deadline);

 private:
  using ReadList = List<Connection, &Connection::to_read>;
  using WriteList = List<Connection, &Connection::to_write>;

  // One transfer, between its planning and its result.
  struct Plan {
    Connection* connection;
    std::size_t size_bytes;
    std::size_t direct_bytes;  // Those that are read into a message, or written from the copies.
    std::byte* buffer;         // Where a read puts the rest.
  };

  void collect();
  void has_input(Connection& connection);
  // So that the application hears of a small payload at once. Never in two polls in a row.
  bool bulk_must_wait() const { return small_payload_read_ && !bulk_has_waited_; }
  bool read(TimePoint now);
  [[gnu::noinline]] bool read_in_turn(TimePoint now);
  // Of at most `Most` connections, in one call of the engine.
  template <std::size_t Most>
  [[gnu::flatten, gnu::noinline]] bool read_some(std::span<Connection* const> connections,
                                                 TimePoint now);
  Plan plan_read(Connection& connection, Gather& space, TimePoint now);
  bool finish_read(const Plan& plan, std::ptrdiff_t result, TimePoint now);
  [[gnu::cold, gnu::noinline]] void keep_surplus(Connection& connection,
                                                 std::span<const std::byte> bytes);
  [[gnu::noinline]] void acknowledge_cookies(Peer& peer);
  [[gnu::cold, gnu::noinline]] void take_signals(Connection& connection, TimePoint now);
  [[gnu::cold, gnu::noinline]] bool read_failed(const Plan& plan, std::ptrdiff_t result);
  [[gnu::cold, gnu::noinline]] void write_failed(const Plan& plan,
                                                 const Engine::Transfer& transfer);
  void transfer_failed(Peer& peer, std::ptrdiff_t result);
  [[gnu::noinline]] void deliver_surplus(Connection& connection, TimePoint now);
  void settle(Connection& connection, TimePoint now);
  void note_activity(Connection& connection);
  void forget_favourite();
  void write_listed(WriteList& list, TimePoint now);
  [[gnu::noinline]] void write_in_turn(WriteList& list, TimePoint now);
  template <std::size_t Most>
  [[gnu::flatten, gnu::noinline]] void write_some(std::span<Connection* const> connections,
                                                  TimePoint now);
  Plan plan_write(Connection& connection, Gather& space, TimePoint now);
  void finish_write(const Plan& plan, const Engine::Transfer& transfer, TimePoint now);
  [[gnu::noinline]] void watch_for_room(Connection& connection, bool cut_short, TimePoint now);
  void count_bulk(Peer& peer, std::size_t size_bytes, TimePoint now);
  Gather share(std::size_t index, std::size_t count);

  Engine& engine_;
  lnd::Host& host_;
  PeerTable& peers_;
  WorkerCounters& counters_;
  std::size_t batch_size_;
  BulkPace pace_;

  std::vector<Connection*> by_stream_;
  StreamId bell_ = -1;
  bool bell_has_rung_ = false;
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
  std::vector<std::unique_ptr<CopyBatch>> spare_batches_;
  std::size_t copy_batches_ = 0;  // Spare or lent.
};

}  // namespace ulnet::tcp
