// Where a file's bytes are: its mirrors, their components, and the objects of each.
#pragma once

#include "lustre_client/wire/message.hpp"

namespace ulnet::lustre {

struct Object {
  Fid id;
  std::uint32_t ost = 0;
};

inline constexpr std::uint64_t no_end = UINT64_MAX;

struct Component {
  std::uint32_t id = 0, flags = 0, pattern = 0;
  std::uint64_t start = 0, end = no_end;
  std::uint64_t stripe_bytes = 0;
  std::string pool{};
  bool is_on_mdt = false;
  // None until the component is first written. Data on the MDT is one object with the file's FID.
  std::vector<Object> objects{};

  // How far into the file an object of this size reaches. Nothing if that is beyond any file.
  std::optional<std::uint64_t> file_size(std::size_t stripe, std::uint64_t object_size) const;
  // The first offset from `offset` on that objects of these sizes hold, or no_end.
  std::uint64_t next_data(std::uint64_t offset, std::span<const std::uint64_t> sizes) const;
};

// One whole copy of a file.
struct Mirror {
  std::uint32_t id = 0;
  std::vector<Component> components{};  // In order, unless the mirror is refused.
  bool is_preferred = false;
  std::optional<Error> refusal{};  // Why the mirror cannot be read.
};

struct Layout {
  std::uint32_t generation = 0;
  std::vector<Mirror> mirrors{};  // At least one. Those that can be read come first, best first.
};

// Without bytes, the layout is one mirror without components, which reads as zeros.
Result<Layout> decode_layout(ByteView bytes, const Fid& file);

// A part of a range of the file that one read can fetch. It is contiguous in its object.
struct Run {
  std::size_t component = 0, stripe = 0;
  Range in_object{};
  std::vector<Range> in_file{};
};

// What no run covers is a hole. A run has at most `ost_read_bytes`, or max_bulk_bytes on an MDT.
std::vector<Run> map_range(const Mirror& mirror, const Range& range, std::uint64_t ost_read_bytes);

}  // namespace ulnet::lustre
