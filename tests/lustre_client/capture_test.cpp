// The codecs against the traffic between a kernel client and Lustre 2.17's servers.
#include "tests/captures/capture.hpp"
#include "tests/lustre_client/site.hpp"

namespace ulnet::lustre::test {
namespace {

struct Put {
  std::uint64_t portal = 0, match_bits = 0;
  Bytes payload;
};

// The capture cuts bulk short, so PUTs are found by their headers and not by following the stream.
std::vector<Put> captured_puts() {
  std::map<std::string, Bytes> streams;
  for (const auto& packet :
       captures::read_packets("lustre-client.pcap", "tcp.payload", {"tcp.stream", "tcp.srcport"})) {
    append(streams[packet.fields[0] + ':' + packet.fields[1]], packet.payload);
  }
  constexpr std::size_t header_bytes = 96;
  std::vector<Put> puts;
  for (const auto& stream : streams) {
    for (ByteView rest = stream.second; rest.size() >= header_bytes; rest = rest.subspan(1)) {
      if (rest[0] != std::byte{0xc1} || get(rest, 0, 8) != 0xc1 || get(rest, 48, 4) != 1) continue;
      const std::size_t size = std::min(get(rest, 52, 4), rest.size() - header_bytes);
      puts.push_back(
          {get(rest, 88, 4), get(rest, 72, 8), form(as_text(rest.subspan(header_bytes, size)))});
    }
  }
  std::ranges::sort(puts, {}, &Put::match_bits);
  return puts;
}

struct Capture {
  const std::vector<Put> puts = captured_puts();

  // In order.
  std::vector<std::pair<const Put*, Message>> messages(Opcode opcode, bool replies) const {
    std::vector<std::pair<const Put*, Message>> found;
    for (const Put& put : puts) {
      if (get(put.payload, 8, 4) != 0x0bd00bd3) continue;
      const Message message = expect(Message::decode(put.payload));
      if (message.opcode == opcode && message.is_reply == replies)
        found.emplace_back(&put, message);
    }
    return found;
  }
  Message reply(Opcode opcode, std::size_t index = 0) const {
    return messages(opcode, true).at(index).second;
  }
  ByteView bulk(std::uint64_t portal) const {
    return std::ranges::find(puts, portal, &Put::portal)->payload;
  }

  // The kernel has sent a request with the same portal, version and lengths, and with the same
  // bytes in the buffers named.
  bool has_sent(const Request& request, const std::vector<std::size_t>& same_buffers = {}) const {
    const Bytes encoded = encode_request(request, {});
    const Message ours = expect(Message::decode(encoded));
    const std::size_t lengths = 4 * get(encoded, 0, 4);
    return std::ranges::any_of(messages(request.opcode, false), [&](const auto& each) {
      const auto& [put, theirs] = each;
      bool is_same = put->portal == request.portal && put->payload.size() == encoded.size() &&
                     get(ours.buffer(0), 8, 8) == get(theirs.buffer(0), 8, 8) &&
                     std::equal(&encoded[32], &encoded[32 + lengths], &put->payload[32]);
      for (const std::size_t i : same_buffers)
        is_same &= as_text(ours.buffer(i)) == as_text(theirs.buffer(i));
      return is_same;
    });
  }
};

TEST_CASE_METHOD(Capture, "the codecs agree with a kernel client and its servers", "[.capture]") {
  ConfigLog log = expect(ConfigLog::from_header(reply(Opcode::log_header).buffer(1)));
  for (std::size_t i = 0; !log.is_complete(); ++i)
    expect(log.add_block(reply(Opcode::log_block, i).buffer(2)));
  Config config = log.config();
  const std::vector<std::vector<Nid>> server{{expect(Nid::parse("198.51.100.11@tcp1"))}};
  CHECK(config.mdts.at(0).uuid + config.osts.at(1).uuid == "lfs-MDT0000_UUIDlfs-OST0001_UUID");
  CHECK((config.osts.size() == 2 && config.osts.at(0).nodes == server));
  expect(add_nid_table(bulk(33), config));
  CHECK(config.osts.at(0).nodes == server);

  CHECK(expect(decode_grant(reply(Opcode::ost_connect))).read_bytes == 4 * mebibyte);
  CHECK(expect(decode_usage(reply(Opcode::mdt_statfs, 1))).is_sum);
  const Inode root = expect(decode_inode(reply(Opcode::getattr)));
  CHECK((root.is_directory() && root.fid == expect(decode_root(reply(Opcode::get_root)))));
  std::vector<Entry> entries;
  CHECK(expect(decode_pages(bulk(14), entries)) == end_of_directory);
  std::set<std::string> names;
  for (const Entry& entry : entries) names.insert(fmt::format("{} {:o}", entry.name, entry.type));
  CHECK(names == std::set<std::string>{"dir 40000", "small 100000", "striped 100000"});

  // The kernel gets layouts through intents, whose replies have them in buffer 3.
  std::set<std::uint64_t> sizes, stripe_counts;
  for (const auto& [put, message] : messages(Opcode::enqueue, true)) {
    if (message.buffer(2).size() == 56) sizes.insert(expect(decode_extent(message)).size);
    if (get(message.buffer(3), 0, 4) != 0x0bd10bd0) continue;
    const Mirror mirror = expect(decode_layout(message.buffer(3), {})).mirrors.at(0);
    stripe_counts.insert(mirror.components.at(0).objects.size());
  }
  CHECK((sizes.contains(24) && sizes.contains(2 * mebibyte)));
  CHECK(stripe_counts == std::set<std::uint64_t>{1, 2});

  const Fid object = fid_at(messages(Opcode::read, false).at(0).second.buffer(1), 8);
  CHECK(has_sent(connect_request(Service::mgs, "MGS", "client", 1), {1}));
  CHECK(has_sent(connect_request(Service::mdt, "lfs-MDT0000_UUID", "client", 1), {1}));
  CHECK(has_sent(log_open_request("lfs-client"), {1, 2}));
  CHECK(has_sent(read_request(Service::ost, object, {0, 4096})));
  for (const Request& request :
       {connect_request(Service::ost, "", "", 1), disconnect_request(Service::ost),
        disconnect_request(Service::mdt), disconnect_request(Service::mgs), log_header_request({}),
        log_block_request({}), nid_table_request("lfs", 1), root_request({}),
        statfs_request(Service::mdt, true), getattr_request({}, root.fid),
        readpage_request({}, root.fid, 0), open_request({}, root.fid, 1),
        close_request({}, root.fid, 1), glimpse_request(Service::ost, object, 1),
        cancel_request(Service::ost, 1)}) {
    INFO(static_cast<unsigned>(request.opcode));
    CHECK(has_sent(request));
  }
}

}  // namespace
}  // namespace ulnet::lustre::test
