// A Lustre server in small: one node that serves every target of a disk, as a test's script says.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <set>

#include <ulnet/node.hpp>

#include "tests/lustre_client/forms.hpp"

namespace ulnet::lustre::test {

inline constexpr std::uint64_t mdt0_sequence = 0x200000400, mdt1_sequence = 0x240000400;
inline constexpr Fid root_fid{0x200000007, 1};
inline constexpr std::int64_t file_time = 1'000'000'000, object_time = 1'100'000'000;
inline constexpr const char* test_port = "19888";

struct DiskFile {
  std::uint32_t mode = 0100644, uid = 0, gid = 0, flags = 0;
  Bytes layout{}, acl{};
  std::optional<std::uint64_t> size{};
  std::string link{};
  std::map<std::string, Fid> entries{};
  std::map<std::string, std::string> xattrs{};
};

// One request, and the answer that the server is about to give.
struct Turn {
  Nid server;
  std::string target{};  // Its UUID.
  std::uint32_t opcode = 0;
  std::vector<Bytes> request{};  // From buffer 0 on.
  std::int32_t status = 0;
  std::vector<Bytes> reply{};  // From buffer 1 on.
  std::optional<Bytes> bulk{};
  std::size_t piece_bytes = mebibyte;  // Of each PUT of the bulk but the last.
  std::uint64_t handle = 0;
  bool is_dropped = false;
  bool has_bulk_last = false;
  Duration delay{};  // Not 0: an early reply comes at once, and the final one after this time.
  std::function<void(Bytes&)> spoil{};  // Gets the encoded reply.
};

// What all servers share. Hold the mutex to touch it while a request may arrive.
struct Disk {
  std::recursive_mutex mutex;
  LogForm log;
  std::map<Fid, DiskFile> files{{root_fid, {.mode = 040755}}};
  std::map<Fid, std::string> objects;  // Data on an MDT is under its file's FID.
  std::uint64_t ost_read_bytes = 4 * mebibyte;
  bool squashes_root = false;
  std::function<void(Turn&)> script = [](Turn&) {};

  std::map<std::uint32_t, unsigned> counts;  // Of requests, by opcode.
  int open_files = 0, locks = 0;
  std::vector<std::int32_t> callback_answers;
  std::vector<std::string> offences;  // Requests that could hurt a real server.
};

std::unique_ptr<Node> start_node(const Nid& nid);

class Server final : private EventHandler {
 public:
  Server(Disk& disk, const Nid& nid);
  ~Server() { node_->stop(); }

  // As a restart or an eviction does.
  void forget_clients();
  std::size_t client_count();
  void call_back(const Nid& client);

 private:
  struct Export {
    std::string target;
    std::uint64_t connect_count = 0;
  };

  void listen(std::uint32_t portal);
  void on_event(const Event& event) override;
  void serve(const Event& event, ByteView message);
  void check(const Turn& turn, std::uint32_t portal);
  void connect(Turn& turn);
  void serve_mgs(Turn& turn);
  void serve_file(Turn& turn);
  void serve_object(Turn& turn);
  void describe(Turn& turn, const Fid& fid);
  void put(const ProcessId& to, std::uint32_t portal, std::uint64_t bits, std::uint32_t offset,
           Bytes bytes);

  Disk& disk_;
  std::map<std::uint64_t, Bytes> memory_;  // Of buffers and PUTs, by user data.
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, Export> exports_;
  std::deque<OnTimer<std::function<void()>>> timers_;
  std::unique_ptr<Node> node_;
};

}  // namespace ulnet::lustre::test
