#include "seating.hpp"

#include <sys/random.h>

#include <functional>
#include <map>

#include "protocol.hpp"
#include "startup.hpp"

namespace ulfs {
namespace {

using ulnet::rpc::bytes_of;
using ulnet::rpc::Client;

struct Server {
  ulnet::Nid nid;
  Label label;

  bool is_seated() const { return label.seat.filesystem != 0; }
  bool knows_index() const { return label.seat.index < max_servers; }
  friend bool operator==(const Server&, const Server&) = default;
};

// Returns 0 or an errno.
int ask(Client& client, const ulnet::Nid& server, LabelOp op, Label& label) {
  const Label request = label;
  const auto reply = client
                         .call({.server = server,
                                .portal = labels_portal,
                                .opcode = static_cast<std::uint32_t>(op),
                                .request = bytes_of(request),
                                .reply = bytes_of(label),
                                .timeout = std::chrono::seconds{30},
                                .wait_for_server = true})
                         .get();
  if (reply) return reply->status;
  give_up("cannot ask " + to_string(server) + " for its label: " + reply.error().message() +
          "; does it run this release of ulfs-server?");
}

// Another mount may be seating the servers, so they are read until they stand still.
std::vector<Server> read_labels(Client& client, const std::vector<ulnet::Nid>& named) {
  for (std::vector<Server> before;;) {
    std::vector<Server> servers;
    for (const auto& nid : named) {
      if (ask(client, nid, LabelOp::read, servers.emplace_back(Server{nid, {}}).label) != 0) {
        give_up(to_string(nid) + " does not show its label");
      }
    }
    if (servers == before) return servers;
    before = std::move(servers);
  }
}

// What the labels say together. Its index means nothing.
Label common_label(const std::vector<Server>& servers) {
  Label common;
  const Server* first_seated = nullptr;
  for (const Server& server : servers) {
    common.seated = std::max(common.seated, server.label.seated);
    common.needed = std::max(common.needed, server.label.needed);
    if (!server.is_seated()) continue;
    if (first_seated == nullptr) first_seated = &server;
    common.seat.filesystem = first_seated->label.seat.filesystem;
    if (server.label.seat.filesystem != common.seat.filesystem) {
      give_up(to_string(first_seated->nid) + " and " + to_string(server.nid) +
              " serve different filesystems");
    }
  }
  return common;
}

std::vector<Server> in_order(const std::vector<Server>& servers, const Label& common) {
  std::map<std::uint64_t, Server> by_index;
  std::vector<Server> unused, blank;
  for (const Server& server : servers) {
    const std::uint64_t index = server.label.seat.index;
    if (!server.knows_index()) {
      (index == Label::unused ? unused : blank).push_back(server);
    } else if (!server.is_seated() && index < common.seated) {
      give_up(to_string(server.nid) + " has the data of another filesystem");
    } else if (!by_index.emplace(index, server).second) {
      give_up(to_string(by_index.at(index).nid) + " and " + to_string(server.nid) +
              " both have the directory of server " + std::to_string(index + 1));
    }
  }
  // The last servers may be left out, and their files then fail; but no server can join then.
  const bool any_joins =
      !std::all_of(servers.begin(), servers.end(), std::mem_fn(&Server::is_seated));
  const std::size_t least = any_joins ? std::max(common.seated, common.needed) : 0;
  std::vector<Server> ordered;
  for (std::size_t index = 0; index < std::max(least, servers.size()); ++index) {
    auto& spare = unused.empty() && index >= common.needed ? blank : unused;
    if (by_index.contains(index)) {
      ordered.push_back(by_index.at(index));
    } else if (index >= common.seated && !spare.empty()) {
      ordered.push_back(spare.front());
      spare.erase(spare.begin());
    } else {
      const auto& empty = blank.empty() ? unused : blank;
      give_up("none of the servers has the directory of server " + std::to_string(index + 1) +
              (empty.empty() ? "; name them all"
                             : ", and that of " + to_string(empty[0].nid) +
                                   " is empty; is its disk mounted?"));
    }
  }
  return ordered;
}

// Writes one label, and returns whether any was due. A server gets its seat only once all before it
// have theirs, so a mount that dies here leaves what the next one can finish.
bool write_next_label(Client& client, const std::vector<Server>& servers, Label label) {
  auto next = std::find_if_not(servers.begin(), servers.end(), std::mem_fn(&Server::is_seated));
  if (next != servers.end()) {
    label.seated = next - servers.begin() + 1;
  } else {
    next = std::find_if(servers.begin(), servers.end(),
                        [&](const Server& each) { return each.label.seated < label.seated; });
    if (next == servers.end()) return false;
  }
  label.seat.index = next - servers.begin();
  if (label.seat.filesystem == 0) label.seat.filesystem = random_number() | 1;
  const int error = ask(client, next->nid, LabelOp::write, label);
  if (error != 0 && error != EEXIST) {
    give_up(to_string(next->nid) + " cannot write its label: " + std::strerror(error));
  }
  return true;
}

}  // namespace

Seating seat_servers(Client& client, const std::vector<ulnet::Nid>& named) {
  for (const auto& nid : named) {
    if (std::count(named.begin(), named.end(), nid) > 1)
      give_up(to_string(nid) + " is named twice");
  }
  while (true) {
    const auto found = read_labels(client, named);
    const Label common = common_label(found);
    const auto servers = in_order(found, common);
    if (write_next_label(client, servers, common)) continue;
    Seating seating{common.seat.filesystem, {}};
    for (const Server& server : servers) seating.servers.push_back(server.nid);
    return seating;
  }
}

std::uint64_t random_number() {
  std::uint64_t random = 0;
  if (::getrandom(&random, sizeof random, 0) != sizeof random) give_up("no random numbers");
  return random;
}

}  // namespace ulfs
