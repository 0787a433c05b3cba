#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "lnd_tcp/endpoint/transport.hpp"
#include "lnd_tcp/tls/memory_guard.hpp"
#include "lnd_tcp/tls/standing.hpp"

struct ssl_st;
struct bio_st;

namespace ulnet::tcp {

struct TlsContext;

// The TLS of one connection. The control thread shakes hands, and a worker then moves data. It does
// not own the socket, and no call blocks.
class TlsSession {
 public:
  enum class Side : std::uint8_t { caller, listener };
  // The kernel cannot change its key, so it encrypts only if both ends call the connection
  // `replaceable`: its link can go on while it gives way to a new one.
  static Result<std::shared_ptr<TlsSession>> start(std::shared_ptr<const TlsContext> context,
                                                   int fd, Side side, bool replaceable);
  TlsSession(std::shared_ptr<const TlsContext> context, int fd);
  TlsSession(const TlsSession&) = delete;
  ~TlsSession();

  // On the control thread, which blocks SIGPIPE. An error's text has the peer as "it"; one that
  // has hung up is `connection_lost`, and all that TLS refuses is `permission_denied`.
  enum class Need : std::uint8_t { nothing, input, room };
  Result<Need> shake_hands();
  Result<void> check_peer_is(const Nid& nid) const;
  // Gives 0 if nothing has come yet.
  Result<std::size_t> receive(std::span<std::byte> room);
  bool send(std::span<const std::byte> bytes);
  // In place of a HELLO: the peer's receive() fails with this text.
  void refuse(std::string_view why);
  // If so, what is written to the socket is encrypted, and seal() is not used.
  bool kernel_sends() const { return kernel_sends_; }

  // Once the handshake is over, on any thread.
  TlsStanding& standing() { return *standing_; }

  // On a worker. From here on the socket is read through its engine.
  void move_to(Engine& engine);
  struct Opened {
    std::ptrdiff_t result;  // As a transfer's.
    bool again;             // There is more to learn, though the socket may not report it.
  };
  Opened open(std::span<const iovec> room, MemoryGuard guard);
  static constexpr std::size_t record_bytes = 16 << 10;
  // Appends one record to `out`, which must have capacity for it.
  bool seal(std::span<const std::byte> plain, Bytes& out);
  // After open() or seal() has failed in TLS itself, and not in the socket.
  std::string take_problem() { return std::exchange(problem_, {}); }

  // For OpenSSL.
  static int read_stream(bio_st* bio, char* data, int size);
  static int write_stream(bio_st* bio, const char* data, int size);
  static int choose_protocol(ssl_st* ssl, const unsigned char** chosen, unsigned char* chosen_size,
                             const unsigned char* offered, unsigned offered_size, void* unused);

 private:
  Error failure();
  void begin_reads();

  std::shared_ptr<const TlsContext> context_;
  ssl_st* ssl_ = nullptr;
  int fd_;
  Engine* engine_ = nullptr;
  Bytes* sealed_ = nullptr;
  std::uint32_t records_sealed_ = 0;  // With the current key.
  std::optional<TlsStanding> standing_;
  std::optional<std::byte> first_byte_;
  bool replaceable_ = false, kernel_sends_ = false, heard_ = false;
  std::string problem_;

  // Of the call in progress.
  std::optional<std::ptrdiff_t> starved_by_;  // The socket's result, if it brought no bytes.
  unsigned reads_left_ = 0;
  bool emptied_socket_ = false, has_opened_ = false;
};

}  // namespace ulnet::tcp
