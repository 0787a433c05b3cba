// What Lustre's servers send to ulustre: replies, layouts, directories and the configuration.
#include "lustre_client/wire/config_log.hpp"
#include "lustre_client/wire/directory.hpp"
#include "lustre_client/wire/layout.hpp"
#include "lustre_client/wire/requests.hpp"
#include "tests/fuzz/harness/target.hpp"
#include "tests/lustre_client/forms.hpp"

namespace ulnet::fuzz {
namespace {

enum class LustreInput : std::uint8_t { reply, layout, striping, page, log, table, count };

// A server may assert on a read that is empty or not in whole pages.
void require_sound_reads(const lustre::Mirror& mirror, const lustre::Range& range) {
  std::uint64_t total = 0;
  for (const lustre::Run& run : lustre::map_range(mirror, range, lustre::max_read_bytes)) {
    require(run.in_object.size <= lustre::max_read_bytes, "a read is too long");
    require(run.stripe < mirror.components.at(run.component).objects.size(), "no such object");
    require(run.in_object.size > 0 && (run.in_object.offset | run.in_object.size) % 4096 == 0,
            "a read is not in whole pages");
    for (const lustre::Range& piece : run.in_file) {
      require(
          piece.offset >= range.offset && piece.offset + piece.size <= range.offset + range.size,
          "a piece is outside its block");
      total += piece.size;
    }
    const auto reach = mirror.components[run.component].file_size(
        run.stripe, run.in_object.offset + run.in_object.size);
    require(reach == run.in_file.back().offset + run.in_file.back().size,
            "an object's size and its place in the file disagree");
  }
  require(total <= range.size, "pieces overlap");
}

void fuzz_lustre_layout(lustre::ByteView bytes) {
  const auto layout = lustre::decode_layout(bytes, {1, 1});
  if (!layout) return;
  require(!layout->mirrors.empty(), "a layout has no mirror");
  for (const lustre::Mirror& mirror : layout->mirrors) {
    if (mirror.refusal) continue;
    for (const lustre::Component& component : mirror.components) {
      const std::vector<std::uint64_t> sizes(component.objects.size(), 70'000);
      require(component.next_data(5, sizes) >= 5, "a copy would go backwards");
      const std::uint64_t offset = std::min<std::uint64_t>(component.start, 1ULL << 62) >> 20 << 20;
      require_sound_reads(mirror, {offset, 3 * lustre::max_read_bytes});
    }
  }
}

void fuzz_lustre_striping(lustre::ByteView bytes) {
  lustre::Inode directory;
  directory.layout.assign(bytes.begin(), bytes.end());
  const auto striping = lustre::decode_striping(directory);
  require(!striping || !striping->stripes_for("name").empty(), "a name has no stripe");
}

void fuzz_lustre_reply(lustre::ByteView bytes) {
  using namespace lustre;
  const auto reply = lustre::Message::decode(bytes);
  if (!reply) return;
  if (const auto inode = decode_inode(*reply)) {
    require(static_cast<bool>(inode->fid), "a request would name the zero FID");
    require(inode->acl.empty() || decode_acl(inode->acl), "a bad ACL is accepted");
    fuzz_lustre_layout(inode->layout);
  }
  const auto link = decode_link(*reply);
  require(!link || (!link->empty() && link->find('\0') == std::string::npos), "a bad link");
  require(errc_from_status(reply->status) != Errc::ok, "a failure reads as success");
  std::array<std::byte, 64> data{};
  const Fragment bulk{data.data(), data.size()};
  static_cast<void>(std::tuple{
      reply->has_early_checksum(), decode_grant(*reply), decode_root(*reply), decode_xattr(*reply),
      decode_location(*reply, 1), decode_usage(*reply), granted_lock(*reply), decode_open(*reply),
      decode_extent(*reply), check_read(*reply, {&bulk, 1}, data.size())});
}

void fuzz_lustre_page(Bytes page) {
  page.resize(lustre::page_bytes);
  std::vector<lustre::Entry> entries;
  static_cast<void>(lustre::decode_pages(page, entries));
  for (const auto& [name, fid, type] : entries) {
    require(!name.empty() && name != ".." && name.find_first_of("/\0", 0, 2) == std::string::npos,
            "a name could lead a copy astray");
  }
}

// The input is the start of the header, then a block.
constexpr std::size_t fuzzed_log_header_bytes = 96;

void fuzz_lustre_log(lustre::ByteView bytes) {
  if (bytes.size() < fuzzed_log_header_bytes) return;
  Bytes header(lustre::log_block_bytes);
  std::copy_n(bytes.begin(), fuzzed_log_header_bytes, header.begin());
  std::copy_n(bytes.begin() + 4, 4, header.end() - 4);  // The last index.
  auto log = lustre::ConfigLog::from_header(header);
  if (!log) return;
  const std::uint32_t before = log->next_index();
  const auto added = log->add_block(bytes.subspan(fuzzed_log_header_bytes));
  require(!added || log->next_index() > before, "reading the log would never end");
  static_cast<void>(log->config());
}

void fuzz_lustre(std::span<const std::byte> input) {
  if (input.empty()) return;
  const auto kind =
      LustreInput(std::to_integer<int>(input[0]) % static_cast<int>(LustreInput::count));
  const lustre::ByteView bytes = input.subspan(1);
  if (kind == LustreInput::reply) fuzz_lustre_reply(bytes);
  if (kind == LustreInput::layout) fuzz_lustre_layout(bytes);
  if (kind == LustreInput::striping) fuzz_lustre_striping(bytes);
  if (kind == LustreInput::page) fuzz_lustre_page({bytes.begin(), bytes.end()});
  if (kind == LustreInput::log) fuzz_lustre_log(bytes);
  if (kind == LustreInput::table) {
    lustre::Config config{{{0, {"mdt"}}}, {{0, {"ost"}}}};
    static_cast<void>(lustre::add_nid_table(bytes, config));
  }
}

std::vector<Bytes> lustre_seeds() {
  using namespace lustre::test;
  std::vector<Bytes> seeds;
  const auto add = [&](LustreInput kind, lustre::ByteView bytes) {
    append(seeds.emplace_back(1, static_cast<std::byte>(kind)), bytes);
  };
  const Bytes plain = plain_layout(64 * kibibyte, {1, 2, 3}),
              acl = acl_form({{1, 6, 0}, {8, 4, 7}});
  add(LustreInput::layout, plain);
  add(LustreInput::layout, composite_layout({{plain_layout(mebibyte, {}, 0x100), 0, 128 * kibibyte},
                                             {plain, 128 * kibibyte},
                                             {plain, 0, eof, 1, 0x12}}));
  add(LustreInput::striping, striping_form(2, {{1, 1}, {2, 2}}));
  const std::pair<std::string, lustre::Fid> entries[] = {{"..", {1, 1}}, {"name", {1, 2}}};
  const Bytes page = page_form(entries, 7);
  add(LustreInput::page, std::span{page}.first(128));
  add(LustreInput::table, form(32, {{16, 4, 32}, {20, 1, 2}, {22, 1, 8}, {23, 1, 1}}));

  const Bytes inode = form(216, {{0, 8, 1},
                                 {8, 8, 1},
                                 {40, 8, 0x8000022f8f},
                                 {116, 4, 0100644},
                                 {148, 4, plain.size()},
                                 {152, 4, acl.size()}});
  add(LustreInput::reply, reply_form(33, 0, {inode, plain, acl}, 1));
  add(LustreInput::reply,
      reply_form(33, 0, {form(216, {{40, 8, 0x40000}, {148, 4, 2}}), form(2, {{0, 1, 'a'}})}));
  add(LustreInput::reply, reply_form(101, 0, {form(112, {{96, 8, 0x20}}), Bytes(216)}));
  add(LustreInput::reply, reply_form(3, 64, {form(208, {{0, 8, 0x100010}, {96, 4, 0x4000}})}));

  LogForm log;
  log.add_marker(1);
  log.add_target("OST", 0, {Nid{{NetType::tcp, 0}, 1}, Nid{{NetType::tcp, 0}, 2}});
  log.add(0xcf00f, {"fs-OST0000", "osc.active=0"});
  Bytes logged = log.header();
  logged.resize(fuzzed_log_header_bytes);
  set(logged, {4, 4, log.records.size()});
  for (const Bytes& record : log.records) append(logged, record);
  add(LustreInput::log, logged);
  return seeds;
}

}  // namespace

Target lustre_target() { return {fuzz_lustre, lustre_seeds}; }

}  // namespace ulnet::fuzz
