// The control path between the core and a driver (an LND).
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/lnd/tunables.hpp>
#include <ulnet/node.hpp>

namespace ulnet::lnd {

#pragma GCC visibility push(default)

// Memory that the node has registered. Regions do not overlap.
struct Region {
  std::byte* data = nullptr;  // For a dmabuf, addresses that stand for it and cannot be touched.
  std::size_t size = 0;
  int dmabuf_fd = -1;
  std::uint64_t dmabuf_offset = 0;
};

// What an interface may ask of its node, from any thread, for as long as it exists.
class InterfaceHost {
 public:
  virtual unsigned worker_count() const = 0;
  // The peer's home worker, whose endpoint gets the sends to it. Give that one the peer's first
  // connections, and spread further ones for bulk over the workers that follow it.
  virtual unsigned worker_of(const ProcessId& peer) const = 0;
  // Makes that worker call poll() soon, even if it is asleep or about to be.
  virtual void wake(unsigned worker) = 0;
  virtual void link_changed(bool up) = 0;
  // Warnings and errors are rate-limited by the node.
  virtual void log(LogLevel level, std::string_view text) = 0;

 protected:
  ~InterfaceHost() = default;
};

struct InterfaceSetup {
  Nid nid;
  std::string device;  // May be empty.
  Tunables tunables;
  InterfaceHost& host;
};

// One local NID. Any thread may call it, and it is destroyed after its endpoints.
class Interface {
 public:
  virtual ~Interface() = default;

  // Once for each worker, on its thread, in its next turn: a connection may be accepted sooner.
  virtual Result<std::unique_ptr<Endpoint>> open_endpoint(unsigned worker, Host& host) = 0;

  // A region is added before any send or receive uses it, and removed after the last has ended.
  virtual Result<void> add_region(const Region& /*region*/) { return {}; }
  virtual void remove_region(const Region& /*region*/) {}
  virtual bool carries_device_memory() const { return false; }
  // Whether the reply to a large GET comes by the connection that carried the GET. Such GETs are
  // then spread over the workers like large PUTs.
  virtual bool fills_sinks_directly() const { return false; }
  // Whether the interface encrypts its traffic, and makes each peer prove its NID. The answer never
  // changes while the interface exists.
  virtual bool is_protected() const { return false; }
  // Whether a peer that dials this NID gets this interface. If not, another process of the host may
  // listen on it, and messages to the NID go to the driver like any other peer's. The answer never
  // changes while the interface exists.
  virtual bool listens() const { return true; }
  // Who gets what a peer sends to this NID's full node (PID 12345). That is not this node once it
  // has dialled as a user process. Asked when a kernel answers a discovery ping; must not block.
  enum class NidHolder : std::uint8_t { this_node, another_process, nobody };
  virtual NidHolder nid_holder() const { return NidHolder::this_node; }
  // Of the device; -1 if unknown.
  virtual int numa_node() const { return -1; }

  // Takes new values, which differ only in tunables declared live.
  virtual void retune(const Tunables& /*tunables*/) {}
  // Fills in counters, summed over the workers, and properties. Every driver counts
  // `payload_bytes_copied`: the bytes of outgoing payload that its own code copied.
  virtual void report(InterfaceStatistics& statistics) const = 0;
};

// One line of `ulnetctl doctor`.
struct Finding {
  std::string check;  // A word or two for what was looked at, such as "certificate".
  Errc status = Errc::ok;
  std::string text;  // What was seen, and for a fault what would help.
};

// A peer on a local net that has not answered a ping.
struct SilentPeer {
  Nid nid;
  std::string role;  // Goes before its address in a finding: "gateway ", or nothing.
  Errc ping_status = Errc::timed_out;
  Duration timeout{};  // For each step of an examination.
};

// A key that the kernel's lnetctl shows under `lnd tunables`.
struct LnetctlKey {
  std::string_view name;
  int neutral_value;  // Shown if the driver has no such tunable.
};

// One driver object may serve any number of interfaces and nodes.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual NetType net_type() const = 0;
  // Declaring `peer_credits` or `credits` here changes their default or range.
  virtual std::span<const Tunable> tunables() const = 0;
  virtual Result<std::unique_ptr<Interface>> open(const InterfaceSetup& setup) = 0;
  // What open() would say of the tunables and of the files that they name; no side effect. Asked by
  // `lnetd --check`, and before a running interface is closed for the sake of new tunables.
  virtual Result<void> check(const Nid& /*nid*/, const Tunables& /*tunables*/) const { return {}; }

  // For `ulnetctl doctor`, on the admin thread; they may block. Each ends at its first fault.
  // Of a running interface, given what its report() says.
  virtual std::vector<Finding> examine(const InterfaceStatistics& /*reported*/) const { return {}; }
  // Looks for the cause, from the interface with this NID and these tunables.
  virtual std::vector<Finding> examine_peer(const Nid& /*nid*/, const Tunables& /*tunables*/,
                                            const SilentPeer& /*peer*/) const {
    return {};
  }
  // Says whether those tunables let that interface use the gateway. It sends nothing.
  virtual std::vector<Finding> examine_gateway(const Nid& /*nid*/, const Tunables& /*tunables*/,
                                               const Nid& /*gateway*/) const {
    return {};
  }
  // In the kernel's order. `net show` always has these, and other tunables where they are set.
  virtual std::span<const LnetctlKey> lnetctl_keys() const { return {}; }
};

#pragma GCC visibility pop

}  // namespace ulnet::lnd
