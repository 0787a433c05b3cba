#include "tests/lustre_client/server.hpp"

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

#include <bit>
#include <cerrno>
#include <stdexcept>

namespace ulnet::lustre::test {
namespace {

bool is_among(std::uint32_t value, std::initializer_list<std::uint32_t> values) {
  return std::ranges::find(values, value) != values.end();
}

bool is_on_mdt(const Turn& turn) { return turn.target.find("MDT") != std::string::npos; }

bool is_short_io(const Turn& turn) {
  return turn.opcode == 3 && (get(turn.request.at(1), 96, 4) & 0x400000) != 0;
}

bool belongs_to(const Turn& turn, const Fid& fid) {
  return turn.target == (fid.sequence == mdt1_sequence ? "fs-MDT0001_UUID" : "fs-MDT0000_UUID");
}

unsigned char* data_of(Bytes& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

// A few entries at a time. Each further page repeats a name, as after a collision of hashes.
Bytes list(const DiskFile& directory, std::uint64_t hash) {
  constexpr std::size_t page_entries = 10;
  std::vector<std::pair<std::string, Fid>> entries{{".", root_fid}, {"..", root_fid}};
  entries.insert(entries.end(), directory.entries.begin(), directory.entries.end());
  const std::size_t count = std::min(page_entries + 1, entries.size() - hash);
  const bool is_last = hash + count == entries.size();
  return page_form(std::span{entries}.subspan(hash, count),
                   is_last ? eof - 1 : hash + page_entries);
}

}  // namespace

std::unique_ptr<Node> start_node(const Nid& nid) {
  auto node = Node::create({.drivers = {tcp_driver()}, .wait = WaitMode::sleep});
  const auto added =
      node ? (*node)->add_interface({.nid = nid, .tunables = {{"accept_port", test_port}}})
           : node.error();
  if (!added) throw std::runtime_error{added.error().message()};
  return std::move(*node);
}

Server::Server(Disk& disk, const Nid& nid) : disk_(disk), node_(start_node(nid)) {
  const std::lock_guard lock{disk_.mutex};
  for (const std::uint32_t portal : {6, 12, 13, 16, 17, 23, 26, 28, 29}) {
    listen(portal);
    listen(portal);
  }
}

void Server::forget_clients() {
  const std::lock_guard lock{disk_.mutex};
  exports_.clear();
}

std::size_t Server::client_count() {
  const std::lock_guard lock{disk_.mutex};
  return exports_.size();
}

void Server::call_back(const Nid& client) {
  const std::lock_guard lock{disk_.mutex};
  Bytes request = reply_form(104, 0, {Bytes(104)});
  set(request, {40 + 8, 4, 4711});
  put({client}, 15, 77, 0, request);
}

void Server::listen(std::uint32_t portal) {
  Bytes& bytes = memory_[++last_id_] = Bytes(256 * kibibyte);
  const Fragment room{bytes.data(), bytes.size()};
  // It fails only while the node stops.
  static_cast<void>(node_->worker().attach({.portal = portal, .ignore_bits = UINT64_MAX},
                                           {.fragments = {&room, 1},
                                            .accept_put = true,
                                            .max_size_bytes = page_bytes,
                                            .handler = this,
                                            .user_data = last_id_}));
}

void Server::put(const ProcessId& to, std::uint32_t portal, std::uint64_t bits,
                 std::uint32_t offset, Bytes bytes) {
  Bytes& kept = memory_[++last_id_] = std::move(bytes);
  const Fragment text{kept.data(), kept.size()};
  static_cast<void>(node_->worker().put({.target = to,
                                         .portal = portal,
                                         .match_bits = bits,
                                         .fragments = {&text, kept.empty() ? 0U : 1U},
                                         .offset = offset,
                                         .handler = this,
                                         .user_data = last_id_}));
}

void Server::on_event(const Event& event) {
  const std::lock_guard lock{disk_.mutex};
  if (event.type == EventType::put) {
    if (event.status == Errc::ok) {
      serve(event, ByteView{memory_[event.user_data]}.subspan(event.offset, event.size_bytes));
    }
    if (event.released) listen(event.portal);
  }
  if (event.released) memory_.erase(event.user_data);
}

void Server::serve(const Event& event, ByteView message) {
  Turn turn{event.target.nid};
  std::size_t at = round_up(32 + 4 * get(message, 0, 4), 8);
  for (std::size_t i = 0; i < get(message, 0, 4); ++i) {
    const ByteView buffer = message.subspan(at, get(message, 32 + 4 * i, 4));
    turn.request.emplace_back(buffer.begin(), buffer.end());
    at += round_up(buffer.size(), 8);
  }
  const Bytes& body = turn.request[0];
  if (event.portal == 16)
    return disk_.callback_answers.push_back(static_cast<int>(get(body, 20, 4)));
  turn.opcode = get(body, 16, 4);
  ++disk_.counts[turn.opcode];

  const bool is_connect = is_among(turn.opcode, {8, 38, 250});
  const auto client = exports_.find(get(body, 0, 8));
  if (is_connect) {
    connect(turn);
  } else if (client == exports_.end()) {
    turn.status = -ENOTCONN;
  } else if (get(body, 64, 4) == client->second.connect_count) {
    turn.target = client->second.target;
    check(turn, event.portal);
    if (is_among(turn.opcode, {9, 39, 251})) {
      exports_.erase(client);
    } else if (turn.target == "MGS") {
      serve_mgs(turn);
    } else if (is_among(turn.opcode, {1, 3, 103}) ||
               (turn.opcode == 101 && turn.request.size() == 2)) {
      serve_object(turn);
    } else {
      serve_file(turn);
    }
  } else {
    return;
  }
  disk_.script(turn);
  if (is_connect && turn.status != 0) exports_.erase(turn.handle);
  if (turn.is_dropped) return;
  if (turn.bulk && is_short_io(turn)) turn.reply.push_back(*turn.bulk);

  const bool from_mdt = is_among(event.portal, {12, 13, 23, 29});
  const std::uint32_t portal = event.portal == 17   ? 18
                               : event.portal == 26 ? 25
                               : from_mdt           ? 10
                                                    : 4;
  if (turn.delay != Duration{}) {
    Bytes early = reply_form(turn.opcode, 0, {});
    set(early, {40 + 68, 4, 60});
    set(early, {16, 4, ~crc32_gzip_refl(0, data_of(early) + 40, 184)});
    put(event.source, portal, event.match_bits, 0, early);
  }
  const auto answer = [this, turn, event, portal, is_connect] {
    const std::lock_guard lock{disk_.mutex};
    Bytes reply = reply_form(turn.opcode, turn.status, turn.reply, turn.handle);
    if (turn.spoil) turn.spoil(reply);
    const auto put_bulk = [&] {
      const std::uint32_t bulk_portal = turn.opcode == 3 ? 8 : turn.opcode == 37 ? 14 : 33;
      if (!turn.bulk || turn.status < 0 || is_short_io(turn)) return;
      const std::uint64_t last = get(turn.request[0], 120, 8);
      const std::uint64_t mask = turn.opcode == 3 ? get(turn.request[2], 18, 2) : 0;
      std::string_view rest = as_text(*turn.bulk);
      for (std::uint64_t bits = last & ~mask; bits <= last; ++bits) {
        const std::string_view piece = bits == last ? rest : rest.substr(0, turn.piece_bytes);
        put(event.source, bulk_portal, bits, 0, form(piece));
        rest.remove_prefix(piece.size());
      }
    };
    if (!turn.has_bulk_last) put_bulk();
    put(event.source, portal, event.match_bits, is_connect ? 0 : 224, reply);
    if (turn.has_bulk_last) put_bulk();
  };
  if (turn.delay == Duration{}) return answer();
  node_->worker().arm(timers_.emplace_back(answer), node_->worker().now() + turn.delay);
}

void Server::check(const Turn& turn, std::uint32_t portal) {
  const auto demand = [&](bool holds, std::string_view what) {
    if (!holds) disk_.offences.push_back(fmt::format("opcode {}: {}", turn.opcode, what));
  };
  const auto& buffers = turn.request;
  demand(is_among(turn.opcode, {1,  3,   9,   13,  33,  34,  35,  37,  39,  40, 41,
                                49, 101, 103, 251, 256, 400, 501, 502, 503, 900}),
         "it is not one of a reader");
  demand(get(buffers[0], 48, 8) == 0 && get(buffers[0], 56, 4) == 0, "a transno or a flag");
  demand(get(buffers[0], 68, 4) != 0, "no timeout");
  if (is_among(turn.opcode, {33, 34, 37, 49})) {
    demand(buffers.at(1).size() == 216 && (get(buffers[1], 40, 8) & 1) && fid_at(buffers[1], 0),
           "no FID");
    demand(get(buffers[1], 112, 4) == 0, "a capability");
    demand(turn.opcode == 37 || get(buffers[1], 148, 4) != 0, "no room for the answer");
  }
  if (turn.opcode == 3) {
    const std::uint64_t size = get(buffers.at(3), 8, 4);
    demand(portal == (is_on_mdt(turn) ? 13 : 6), "the wrong portal");
    const std::uint64_t limit = is_short_io(turn) ? 16 * kibibyte
                                : is_on_mdt(turn) ? mebibyte
                                                  : disk_.ost_read_bytes;
    const std::uint64_t mask = get(buffers[2], 18, 2),
                        pieces = (get(buffers[0], 120, 8) & mask) + 1;
    demand(size > 0 && size <= limit && (size | get(buffers[3], 0, 8)) % 4096 == 0, "its range");
    demand(get(buffers[3], 12, 4) == 0x201, "no server-side lock");
    demand(std::has_single_bit(mask + 1) && mask < 64 && get(buffers[2], 20, 4) == 1, "its counts");
    demand(pieces == (size + mebibyte - 1) / mebibyte, "its pieces");
    demand(pieces == 1 || get(buffers[3], 0, 8) % (64 * kibibyte) == 0, "pieces off a large page");
    demand((get(buffers[1], 0, 8) & ~0x1100801) == 0 && (get(buffers[1], 96, 4) & ~0x406000) == 0,
           "it could change the object");
  }
  if (turn.opcode == 101) {
    demand(get(buffers.at(1), 8, 4) == (is_on_mdt(turn) ? 13 : 11), "the wrong type of lock");
    demand((get(buffers[1], 0, 4) & 0x800000) != 0, "a lock that a writer would wait for");
  }
}

void Server::connect(Turn& turn) {
  turn.target = text_before_nul(turn.request.at(1));
  const std::uint64_t flags = get(turn.request.at(4), 0, 8);
  if (turn.target != "MGS" && (flags & 0x1000000000000) == 0) {
    disk_.offences.emplace_back("a connection that recovery would wait for");
  }
  const std::uint64_t old_handle = get(turn.request[0], 0, 8);
  turn.handle = exports_.contains(old_handle) ? old_handle : node_->draw_secret() | 1;
  exports_[turn.handle] = {turn.target, get(turn.request[0], 64, 4)};
  turn.reply = {turn.request[4]};
  if (turn.target.starts_with("fs-OST")) set(turn.reply[0], {20, 4, disk_.ost_read_bytes});
  // One OST has only Adler-32.
  if (turn.target == "fs-OST0001_UUID") set(turn.reply[0], {52, 4, 2});
}

void Server::serve_mgs(Turn& turn) {
  turn.reply = {Bytes(48)};
  if (turn.opcode == 501 && text_before_nul(turn.request.at(2)) != "fs-client")
    turn.status = -ENOENT;
  if (turn.opcode == 503) turn.reply = {disk_.log.header()};
  if (turn.opcode == 502) turn.reply.push_back(disk_.log.block(get(turn.request.at(1), 28, 4)));
  if (turn.opcode == 256) turn.bulk.emplace();
}

void Server::describe(Turn& turn, const Fid& fid) {
  Bytes body = form(216, {{0, 8, fid.sequence}, {8, 8, fid.id}, {40, 8, 0x100000001}});
  turn.reply = {body};
  if (!belongs_to(turn, fid)) return;
  const DiskFile& file = disk_.files.at(fid);
  const bool is_regular = (file.mode & 0170000) == 0100000;
  std::uint64_t valid = 0x8000002f8f;
  if (!file.layout.empty()) valid |= is_regular ? 0x20000 : 0x400000000;
  // As a real MDT, which in a getattr does not vouch for the size of a file without a layout.
  const bool has_size = !is_regular || (file.layout.empty() ? turn.opcode == 34 : !!file.size);
  if (has_size) valid |= 0x30;
  const std::uint64_t hint = is_regular && !file.layout.empty() ? 12345 : file.link.size();
  for (const Field& field : std::initializer_list<Field>{{40, 8, valid},
                                                         {48, 8, file.size.value_or(hint)},
                                                         {56, 8, file_time},
                                                         {64, 8, file_time},
                                                         {116, 4, file.mode},
                                                         {120, 4, file.uid},
                                                         {124, 4, file.gid},
                                                         {128, 4, file.flags},
                                                         {136, 4, is_regular ? 1U : 3U},
                                                         {148, 4, file.layout.size()},
                                                         {152, 4, file.acl.size()}}) {
    set(body, field);
  }
  turn.reply = {body, file.layout, file.acl};
}

void Server::serve_file(Turn& turn) {
  if (turn.opcode == 400) return;
  if (turn.opcode == 13 || turn.opcode == 41) {
    turn.reply = {
        form(144, {{8, 8, 1000}, {16, 8, 600}, {24, 8, 500}, {32, 8, 70}, {88, 4, 4096}})};
    return;
  }
  if (turn.opcode == 900) {
    const std::uint64_t sequence = get(turn.request.at(2), 0, 8);
    turn.reply = {
        form(24, {{0, 8, sequence}, {8, 8, sequence + 1}, {16, 4, sequence == mdt1_sequence}})};
    return;
  }
  if (turn.opcode == 35) return static_cast<void>(--disk_.open_files);
  if (turn.opcode == 101) {
    const auto refusal = static_cast<std::uint32_t>(disk_.squashes_root ? -EACCES : 0);
    disk_.open_files += refusal == 0;
    turn.status = 301;
    turn.reply = {form(112, {{96, 8, 0x20}, {104, 4, refusal}}), Bytes(216)};
    return;
  }

  const Bytes& asked = turn.request.at(1);
  const Fid fid = turn.opcode == 40 ? root_fid : fid_at(asked, 0);
  if (!belongs_to(turn, fid)) disk_.offences.emplace_back("a request to the wrong MDT");
  turn.status = disk_.files.contains(fid) ? 0 : -ENOENT;
  if (turn.status != 0) return;
  const DiskFile& file = disk_.files[fid];
  const std::string name{turn.request.size() > 3 ? text_before_nul(turn.request[3]) : ""};
  const auto with_text = [&](const std::string& text) {
    turn.reply = {form(216, {{40, 8, 0x40000}, {148, 4, text.size()}}), form(text)};
  };
  if (turn.opcode == 37) {
    turn.bulk = list(file, get(asked, 48, 8));
  } else if (turn.opcode == 34) {
    file.entries.contains(name) ? describe(turn, file.entries.at(name))
                                : void(turn.status = -ENOENT);
  } else if (turn.opcode == 49 && name.empty()) {
    std::string names;
    for (const auto& each : file.xattrs) names += each.first + '\0';
    with_text(names);
  } else if (turn.opcode == 49) {
    file.xattrs.contains(name) ? with_text(file.xattrs.at(name)) : void(turn.status = -ENODATA);
  } else if ((get(asked, 40, 8) & 0x40000) != 0) {
    with_text(file.link + '\0');
  } else {
    describe(turn, fid);
  }
}

void Server::serve_object(Turn& turn) {
  if (turn.opcode == 103) return static_cast<void>(--disk_.locks);
  const Fid id = fid_at(turn.request.at(1), turn.opcode == 101 ? 16 : 8);
  // An MDT answers for a missing object as for an empty one.
  turn.status = disk_.objects.contains(id) || is_on_mdt(turn) ? 0 : -ENOENT;
  if (turn.status != 0) return;
  const std::string_view data = disk_.objects[id];
  if (turn.opcode == 1) {
    turn.reply = {form(208, {{0, 8, 0x3f}, {32, 8, data.size()}, {40, 8, object_time}})};
  } else if (turn.opcode == 101) {
    ++disk_.locks;
    turn.reply = {form(112, {{88, 8, 5}}), form(56, {{0, 8, data.size()}, {8, 8, object_time}})};
  } else {
    const std::uint64_t offset = std::min(get(turn.request.at(3), 0, 8), data.size());
    Bytes pages = form(data.substr(offset, get(turn.request[3], 8, 4)));
    pages.resize(round_up(pages.size(), page_bytes));
    const std::uint64_t type = get(turn.request[1], 96, 4) & 0x1f000;
    const int size = static_cast<int>(pages.size());
    const std::uint32_t sum = type == 0x2000 ? isal_adler32(1, data_of(pages), size)
                                             : ~crc32_iscsi(data_of(pages), size, UINT32_MAX);
    turn.status = size;
    turn.reply = {form(208, {{0, 8, get(turn.request[1], 0, 8)}, {96, 4, type}, {100, 4, sum}})};
    turn.bulk = std::move(pages);
  }
}

}  // namespace ulnet::lustre::test
