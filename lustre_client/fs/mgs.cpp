#include "lustre_client/fs/mgs.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>

#include "lustre_client/rpc/connection.hpp"

namespace ulnet::lustre {
namespace {

Result<Nid> resolve_nid(std::string_view text) {
  auto nid = Nid::parse(text);
  if (nid && nid->is_any()) return fail(Errc::invalid_argument, "'{}' names no node", text);
  const std::size_t at = text.find('@');
  const std::string host{text.substr(0, at)};
  const auto net = Net::parse(at == text.npos ? "tcp" : text.substr(at + 1));
  if (nid || !net || host.find_first_not_of("0123456789.") == host.npos) return nid;

  addrinfo hints{}, *found = nullptr;
  hints.ai_family = AF_INET;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    return fail(Errc::not_found, "cannot resolve '{}': {}", host, ::gai_strerror(error));
  }
  sockaddr_in address{};
  std::memcpy(&address, found->ai_addr, sizeof address);
  ::freeaddrinfo(found);
  return Nid{*net, ntohl(address.sin_addr.s_addr)};
}

// A colon separates nodes, but is also a part of an IPv6 address.
std::size_t first_nid_length(std::string_view list) {
  const std::size_t with_net = list.find_first_of(":,", list.find('@'));
  const std::size_t length =
      Nid::parse(list.substr(0, with_net)) ? with_net : list.find_first_of(":,");
  return std::min(length, list.size());
}

Result<Config> read_client_log(Connection& mgs, Duration patience, const std::string& filesystem,
                               const GivesUp& gives_up) {
  const auto ask = [&](Request request) {
    return mgs.call(std::move(request), patience).wait(gives_up);
  };
  const auto opened = ask(log_open_request(filesystem + "-client"));
  if (opened.code() == Errc::not_found) {
    return fail(Errc::not_found, "the MGS knows no filesystem '{}'", filesystem);
  }
  if (!opened) return opened.error();
  const auto id = load_within<RawLogBody>(opened->message.buffer(1));
  if (!id) return malformed("id of a log");
  RawLogBody place{};
  std::memcpy(place.id, id->id, sizeof place.id);

  const auto header = ask(log_header_request(place));
  auto log = header ? ConfigLog::from_header(header->message.buffer(1)) : header.error();
  if (!log) return log.error();
  place.length = log_block_bytes;
  place.offset = log_block_bytes;
  while (!log->is_complete()) {
    place.index = log->next_index();
    const auto block = ask(log_block_request(place));
    if (!block) return block.error();
    const auto next = load_within<RawLogBody>(block->message.buffer(1));
    if (!next) return malformed("place in a log");
    if (const auto added = log->add_block(block->message.buffer(2)); !added) return added.error();
    place.saved_index = next->saved_index;
    place.offset = next->offset;
  }
  return log->config();
}

}  // namespace

Result<Address> Address::parse(std::string_view text) {
  constexpr std::size_t max_filesystem_name = 8;
  const std::size_t split = text.find(":/");
  if (split == text.npos || split == 0) {
    return fail(Errc::invalid_argument, "'{}' is not of the form MGSNID:/FSNAME[/PATH]", text);
  }
  Address address;
  const std::string_view rest = text.substr(split + 2);
  address.filesystem = rest.substr(0, rest.find('/'));
  address.path = rest.substr(address.filesystem.size());
  if (address.filesystem.empty() || address.filesystem.size() > max_filesystem_name) {
    return fail(Errc::invalid_argument, "'{}': a filesystem's name has 1 to {} characters", text,
                max_filesystem_name);
  }
  address.mgs_nodes.emplace_back();
  for (std::string_view list = text.substr(0, split);;) {
    const std::size_t length = first_nid_length(list);
    const auto nid = resolve_nid(list.substr(0, length));
    if (!nid) return nid.error();
    address.mgs_nodes.back().push_back(*nid);
    if (length == list.size()) return address;
    if (list[length] == ':') address.mgs_nodes.emplace_back();
    list.remove_prefix(length + 1);
  }
}

Result<Config> read_config(Node& node, const Options& options, const Address& address,
                           const GivesUp& gives_up) {
  const auto nids = reachable_nids(node, address.mgs_nodes);
  if (!nids) return fail(nids.code(), "MGS: {}", nids.error().message());
  // Under a name of its own, since the MGS may still have the last visit's connection.
  Connection mgs{node, options, {Service::mgs, "MGS", *nids, random_uuid(node)}};
  auto config = read_client_log(mgs, options.mgs_patience, address.filesystem, gives_up);
  // A node that is dialled under a NID which it does not have just closes the connection.
  if (config.code() == Errc::timed_out) {
    return fail(
        Errc::timed_out,
        "{}; check that 'lctl list_nids' on the MGS shows this NID, with the same net number",
        config.error().message());
  }
  if (!config) return config;

  // One bulk holds the entries of some 20,000 targets. An MGS can have the table turned off.
  const auto bulk = Bulk::allocate(node);
  if (!bulk) return bulk.error();
  const auto table = mgs.call(nid_table_request(address.filesystem, 1), options.mgs_patience, *bulk)
                         .wait(gives_up);
  if (table) {
    const auto added = add_nid_table(bulk->bytes_of(*table), *config);
    if (!added) options.log("MGS: " + added.error().message());
  }
  return config;
}

}  // namespace ulnet::lustre
