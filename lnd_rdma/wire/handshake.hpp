// Connecting: the private data of a request, an accept and a reject, and each side's decisions.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <ulnet/nid.hpp>
#include <ulnet/result.hpp>

#include "lnd_rdma/wire/common.hpp"

namespace ulnet::rdma {

struct Limits {
  std::uint16_t queue_depth = 0;
  std::uint16_t max_fragments = 0;

  friend bool operator==(const Limits&, const Limits&) = default;
};

// What an initiator is. A kernel is always a `node`.
enum class Role : std::uint8_t {
  node,
  caller,     // Does not listen, so it loses nothing if it is known by an alias.
  anonymous,  // Wants one.
};

// A request names its queue pair before the caller can know whether the peer has DC. So a first
// request only offers DC, and is good for a reliable connection. A peer that wants DC rejects it.
enum class DcWish : std::uint8_t {
  none,
  offered,
  required,  // No queue pair stands behind the request.
};

// A CONNREQ or a CONNACK.
struct Hello {
  FrameType type = FrameType::connection_request;
  Envelope envelope{};
  Limits limits{};
  std::uint32_t frame_bytes = max_frame_bytes;
  bool offer = false;                     // CONNREQ: the initiator knows the extension.
  std::optional<Features> answer{};       // CONNACK: so does the acceptor, with these features.
  Role role = Role::node;                 // CONNREQ.
  DcWish dc = DcWish::none;               // CONNREQ.
  std::optional<DcAddress> dc_address{};  // CONNACK.

  friend bool operator==(const Hello&, const Hello&) = default;
};

std::vector<std::byte> encode_hello(const Hello& hello);
[[nodiscard]] Fault decode_hello(Bytes bytes, Hello& hello);

enum class RejectReason : std::uint8_t {
  race = 1,
  no_resources,
  fatal,
  incompatible,
  stale,
  fragments,
  queue_depth,
  invalid_service,
  early,
  // Only a caller that has spoken of DC gets these two.
  wants_dc = 0x80,
  lacks_dc,
};

struct Reject {
  RejectReason reason = RejectReason::fatal;
  std::uint16_t version = protocol_version;
  std::uint64_t incarnation = 0;
  Limits limits{};

  friend bool operator==(const Reject&, const Reject&) = default;
};

std::vector<std::byte> encode_reject(const Reject& reject);
std::optional<Reject> decode_reject(Bytes bytes);

// One interface's side of every handshake.
struct Identity {
  std::uint64_t nid = 0;
  std::uint64_t incarnation = 0;
  Limits limits{};
  std::optional<Features> features{};  // None: no offer and no answer.
  Role role = Role::node;
  // A kernel may go this deep. Some return credits by the mark of their own depth even after they
  // have agreed to less, and so only when we have spent nearly all.
  std::uint16_t kernel_queue_depth = 0;
  bool offers_dc = false;

  std::uint16_t deepest_queue() const { return std::max(limits.queue_depth, kernel_queue_depth); }
};

// What a handshake settles.
struct Terms {
  Envelope outgoing{};
  Limits limits{};
  bool initiator = false;
  // For an initiator those to confirm; for an acceptor those that it listed.
  std::optional<Features> features{};
  // The user process as which an acceptor knows the peer, in place of the NID that it claims.
  std::optional<ProcessId> alias{};
  // An initiator's. An acceptor finds the peer's address in the confirmation.
  std::optional<DcAddress> dc_peer{};

  bool uses_dc() const { return (features.value_or(0) & feature_dc) != 0; }
};

inline bool is_user_process(const ProcessId& id) { return (id.pid & user_pid_flag) != 0; }
// A name on `nid` that stays the same for as long as the caller's interface does.
ProcessId alias_of(const Nid& nid, std::uint64_t incarnation);

// What an acceptor knows of a requester, beyond the request.
struct Requester {
  std::optional<std::uint64_t> incarnation{};  // That of its present connections.
  bool being_dialled = false;
  unsigned races_lost = 0;
  bool reads_rejects = true;  // A kernel on iWARP does not.
  bool suits_dc = false;      // We have DC, and can use it on the path of the request.
};

struct Refusal {
  Reject reject;
  std::string why;
  bool peer_restarted = false;  // Its present connections are dead.
};

Reject reject_from(const Identity& self, RejectReason reason);
std::variant<Terms, Refusal> judge_request(const Identity& self, const Hello& request,
                                           const Requester& requester);
Hello accept_of(const Terms& terms, const std::optional<DcAddress>& own = {});

// An initiator's proposal, which it lowers from one try to the next.
class Proposal {
 public:
  Proposal(const Identity& self, std::uint64_t peer_nid);

  const Hello& request() const { return request_; }
  void forgo_dc() { request_.dc = DcWish::none; }
  Result<Terms> accepted(Bytes private_data) const;
  // Succeeds if another try is worth making.
  Result<void> rejected(const Reject& reject);

 private:
  std::optional<Features> features_;
  Hello request_;
};

}  // namespace ulnet::rdma
