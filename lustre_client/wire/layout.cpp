#include "lustre_client/wire/layout.hpp"

#include <algorithm>
#include <cerrno>
#include <map>

namespace ulnet::lustre {
namespace {

constexpr std::uint32_t plain_magic = 0x0bd10bd0, pooled_magic = 0x0bd30bd0,
                        composite_magic = 0x0bd60bd0, foreign_layout_magic = 0x0bd70bd0;

namespace component_flag {
constexpr std::uint32_t stale = 0x1, preferred = 0x2, offline = 0x8, has_objects = 0x10,
                        parity = 0x80, compressed = 0x100;
// Preferred for writing, not to be synchronised, an extension, not to be compressed.
constexpr std::uint32_t harmless = preferred | has_objects | 0x4 | 0x20 | 0x40 | 0x400;
}  // namespace component_flag

namespace pattern {
constexpr std::uint32_t striped = 0x1, on_mdt = 0x100, overstriped = 0x201, lost = 0x40000000,
                        released = 0x80000000;
}

struct RawPlain {
  le32 magic, pattern;
  RawFid file;
  le32 stripe_bytes;
  le16 count, generation;
};

struct RawObject {
  RawFid id;
  le32 generation, ost;
};

struct RawComposite {
  le32 magic, size, generation;
  le16 flags, count;
  le64 unused[2];
};

struct RawComponent {
  le32 id, flags;
  le64 start, end;
  le32 offset, size, unused[4];
};
static_assert(sizeof(RawPlain) == 32 && sizeof(RawObject) == 24 && sizeof(RawComposite) == 32 &&
              sizeof(RawComponent) == 48);

// Fills in the component from its plain layout. A failure is the reason to refuse its mirror.
Result<void> decode_objects(ByteView bytes, const Fid& file, Component& component) {
  constexpr std::size_t pool_name_bytes = 16;
  const std::uint32_t magic = load_within<le32>(bytes).value_or(0);
  if (magic == foreign_layout_magic) {
    return fail(Errc::not_supported, "the file is foreign: its data is outside Lustre");
  }
  if (magic != plain_magic && magic != pooled_magic) {
    return fail(Errc::not_supported, "the file has an unknown layout, {:#x}", magic);
  }
  const std::size_t objects_at = sizeof(RawPlain) + (magic == pooled_magic ? pool_name_bytes : 0);
  if (bytes.size() < objects_at) return malformed("layout");
  const auto plain = load<RawPlain>(bytes);
  component.pattern = plain.pattern;
  component.stripe_bytes = plain.stripe_bytes;
  component.pool = text_before_nul(bytes.first(objects_at).subspan(sizeof(RawPlain)));
  if ((component.pattern & pattern::released) != 0) {
    return fail(Errc{ENODATA},
                "the file is released to an archive; restore it with lfs hsm_restore");
  }
  if ((component.flags & component_flag::has_objects) == 0) return {};

  const auto lost = [] { return fail(Errc::io_error, "an object of the file is lost"); };
  if ((component.pattern & pattern::lost) != 0) return lost();
  if (component.pattern == pattern::on_mdt) {
    if (component.start != 0 || component.end > INT64_MAX) return malformed("layout");
    component.is_on_mdt = true;
    component.stripe_bytes = std::max<std::uint64_t>(component.end, stripe_unit_bytes);
    component.objects = {{file, 0}};
    return {};
  }
  if (component.pattern != pattern::striped && component.pattern != pattern::overstriped) {
    return fail(Errc::not_supported, "the file has an unknown pattern, {:#x}", component.pattern);
  }
  if (plain.count == 0 || plain.count > (bytes.size() - objects_at) / sizeof(RawObject) ||
      component.stripe_bytes == 0 || component.stripe_bytes % stripe_unit_bytes != 0) {
    return malformed("layout");
  }
  for (std::size_t i = 0; i < plain.count; ++i) {
    const auto object = load<RawObject>(bytes, objects_at + i * sizeof(RawObject));
    if (!object.id.get()) return lost();
    component.objects.push_back({object.id.get(), object.ost});
  }
  return {};
}

Result<void> check_component_flags(std::uint32_t flags) {
  using namespace component_flag;
  if ((flags & stale) != 0) return fail(Errc::io_error, "the mirror is stale");
  if ((flags & offline) != 0) return fail(Errc::io_error, "the mirror is offline");
  if ((flags & parity) != 0) return fail(Errc::io_error, "the mirror holds parity");
  if ((flags & compressed) != 0) return fail(Errc::not_supported, "the file is compressed");
  if ((flags & ~harmless) == 0) return {};
  return fail(Errc::not_supported, "a component has unknown flags, {:#x}", flags & ~harmless);
}

Result<void> check_component_range(const Mirror& mirror, const Component& next) {
  const std::uint64_t earliest = mirror.components.empty() ? 0 : mirror.components.back().end;
  const auto is_boundary = [](std::uint64_t at) {
    return at == no_end || at % stripe_unit_bytes == 0;
  };
  if (next.start >= earliest && next.end >= next.start && is_boundary(next.start) &&
      is_boundary(next.end)) {
    return {};
  }
  return malformed("range of a component");
}

void add_component(Layout& layout, Component component, ByteView plain, const Fid& file) {
  const std::uint32_t mirror_id = component.id >> 16 & 0x7fff;
  auto mirror = std::ranges::find(layout.mirrors, mirror_id, &Mirror::id);
  if (mirror == layout.mirrors.end()) mirror = layout.mirrors.insert(mirror, {mirror_id});
  for (const Result<void>& verdict :
       {check_component_flags(component.flags), decode_objects(plain, file, component),
        check_component_range(*mirror, component)}) {
    if (!verdict && !mirror->refusal) mirror->refusal = verdict.error();
  }
  mirror->is_preferred |= (component.flags & component_flag::preferred) != 0;
  mirror->components.push_back(std::move(component));
}

// A mirror that ends before another, or has a gap, would give zeros where the other has data.
void refuse_partial_mirrors(Layout& layout) {
  const auto covered_bytes = [](const Mirror& mirror) {
    std::uint64_t sum = 0;
    for (const Component& component : mirror.components) sum += component.end - component.start;
    return sum;
  };
  std::uint64_t most = 0;
  for (const Mirror& mirror : layout.mirrors) {
    if (!mirror.refusal) most = std::max(most, covered_bytes(mirror));
  }
  for (Mirror& mirror : layout.mirrors) {
    if (!mirror.refusal && covered_bytes(mirror) < most) {
      mirror.refusal = fail(Errc::io_error, "the mirror covers only a part of the file");
    }
  }
}

}  // namespace

std::optional<std::uint64_t> Component::file_size(std::size_t stripe,
                                                  std::uint64_t object_size) const {
  if (object_size == 0) return 0;
  const std::uint64_t last = object_size - 1;
  const auto row = static_cast<__uint128_t>(last / stripe_bytes);
  const __uint128_t reach =
      (row * objects.size() + stripe) * stripe_bytes + last % stripe_bytes + 1;
  const __uint128_t size = std::min<__uint128_t>(reach, end);
  if (size > INT64_MAX) return std::nullopt;
  return static_cast<std::uint64_t>(size);
}

std::uint64_t Component::next_data(std::uint64_t offset,
                                   std::span<const std::uint64_t> sizes) const {
  offset = std::max(offset, start);
  // Past its end an object holds nothing more, so one round of the stripes decides.
  for (std::size_t i = 0; !objects.empty() && i <= objects.size() && offset < end; ++i) {
    const std::uint64_t unit = offset / stripe_bytes;
    const std::uint64_t in_object = unit / objects.size() * stripe_bytes + offset % stripe_bytes;
    if (in_object < sizes[unit % objects.size()]) return offset;
    offset = (unit + 1) * stripe_bytes;
  }
  return no_end;
}

Result<Layout> decode_layout(ByteView bytes, const Fid& file) {
  Layout layout;
  if (bytes.empty()) return Layout{0, {Mirror{}}};
  if (load_within<le32>(bytes).value_or(0) != composite_magic) {
    if (const auto plain = load_within<RawPlain>(bytes)) layout.generation = plain->generation;
    add_component(layout, {.flags = component_flag::has_objects}, bytes, file);
    return layout;
  }

  const auto header = load_within<RawComposite>(bytes);
  if (!header || header->count == 0) return malformed("layout");
  layout.generation = header->generation;
  // Components that shared their bytes could unfold a small reply into millions of objects.
  std::uint64_t claimed_bytes = 0;
  for (std::size_t i = 0; i < header->count; ++i) {
    const auto raw =
        load_within<RawComponent>(bytes, sizeof(RawComposite) + i * sizeof(RawComponent));
    if (!raw || std::uint64_t{raw->offset} + raw->size > bytes.size()) return malformed("layout");
    claimed_bytes += raw->size;
    if (claimed_bytes > bytes.size()) return malformed("layout");
    add_component(layout,
                  {.id = raw->id, .flags = raw->flags, .start = raw->start, .end = raw->end},
                  bytes.subspan(raw->offset, raw->size), file);
  }
  refuse_partial_mirrors(layout);
  const auto rank = [](const Mirror& mirror) {
    return mirror.refusal ? 2 : mirror.is_preferred ? 0 : 1;
  };
  std::vector<Mirror> ranked;
  for (const int wanted : {0, 1, 2}) {
    for (const Mirror& mirror : layout.mirrors) {
      if (rank(mirror) == wanted) ranked.push_back(mirror);
    }
  }
  return Layout{layout.generation, std::move(ranked)};
}

std::vector<Run> map_range(const Mirror& mirror, const Range& range, std::uint64_t ost_read_bytes) {
  std::vector<Run> runs;
  for (std::size_t index = 0; index < mirror.components.size(); ++index) {
    const Component& component = mirror.components[index];
    const std::size_t count = component.objects.size();
    const std::uint64_t limit = component.is_on_mdt ? max_bulk_bytes : ost_read_bytes;
    const std::uint64_t end = std::min(range.offset + range.size, component.end);
    std::map<std::size_t, std::size_t> unfilled_runs;  // By stripe.
    for (std::uint64_t at = std::max(range.offset, component.start); count != 0 && at < end;) {
      const std::uint64_t unit = at / component.stripe_bytes, within = at % component.stripe_bytes;
      const auto [place, is_new] = unfilled_runs.emplace(unit % count, runs.size());
      if (is_new) {
        runs.push_back({index, unit % count, {unit / count * component.stripe_bytes + within, 0}});
      }
      Run& run = runs[place->second];
      const std::uint64_t size =
          std::min({component.stripe_bytes - within, end - at, limit - run.in_object.size});
      run.in_object.size += size;
      run.in_file.push_back({at, size});
      at += size;
      if (run.in_object.size == limit) unfilled_runs.erase(place);
    }
  }
  return runs;
}

}  // namespace ulnet::lustre
