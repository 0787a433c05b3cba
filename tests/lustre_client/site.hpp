// A scripted filesystem of two MDTs and two OSTs, and a client of it.
#pragma once

#include <unistd.h>

#include <catch2/catch.hpp>

#include "lustre_client/fs/file.hpp"
#include "lustre_client/fs/names.hpp"
#include "tests/lustre_client/server.hpp"

namespace ulnet::lustre::test {

using namespace std::chrono_literals;

// Bytes that are never zero, and differ from place to place and from seed to seed.
inline std::string pattern(std::size_t size, unsigned seed = 1) {
  std::string text;
  for (unsigned i = 0; i < 4099; ++i) text += static_cast<char>(1 + (i * i + seed * (i + 7)) % 251);
  while (text.size() < size) text += text;
  return text.substr(0, size);
}

// So that a failure does not print megabytes.
inline std::string digest(const std::string& text) {
  return fmt::format("{} bytes, hash {:x}", text.size(), std::hash<std::string>{}(text));
}

template <class T>
T expect(Result<T> result) {
  if (!result) FAIL(result.error().message());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

inline void check_error(const Error& error, int code, const std::string& text) {
  CHECK(static_cast<int>(error.code) == code);
  CHECK_THAT(error.message(), Catch::Contains(text));
}

class Site {
 public:
  static Nid nid(unsigned host) {
    return {{NetType::tcp, 0}, 127U << 24 | 19 << 16 | (::getpid() & 0xff) << 8 | host};
  }

  // The targets may be on nodes 1 and 2. Only node 1 runs.
  Site() {
    for (const unsigned index : {0, 1}) {
      for (const char* kind : {"MDT", "OST"}) disk.log.add_target(kind, index, {nid(1), nid(2)});
    }
    options.pause = 2ms;
    options.patience = 20s;
    options.mirror_patience = 50ms;
    options.layout_lifetime = forever;
  }

  ~Site() {
    filesystem_.reset();
    node_.reset();
    server.reset();
    CHECK(disk.offences == std::vector<std::string>{});
  }

  Fid add(const std::string& name, DiskFile file, const Fid& parent = root_fid,
          std::uint64_t sequence = mdt0_sequence) {
    const std::lock_guard lock{disk.mutex};
    const Fid fid{sequence, ++last_id_};
    disk.files[fid] = std::move(file);
    if (!name.empty()) disk.files.at(parent).entries[name] = fid;
    return fid;
  }

  // Spreads the data from `start` to `end` over the objects, and returns their layout.
  Bytes stripe(const std::string& data, std::uint64_t stripe_bytes,
               const std::vector<std::uint64_t>& objects, std::uint64_t start = 0,
               std::uint64_t end = eof) {
    const std::lock_guard lock{disk.mutex};
    for (const std::uint64_t number : objects) disk.objects[object_id(number)].clear();
    for (std::uint64_t at = start; at < std::min(end, data.size()); at += stripe_bytes) {
      const std::uint64_t unit = at / stripe_bytes;
      std::string& object = disk.objects[object_id(objects[unit % objects.size()])];
      object.resize(unit / objects.size() * stripe_bytes);
      object += data.substr(at, stripe_bytes);
    }
    return plain_layout(stripe_bytes, objects);
  }

  void change(const std::function<void()>& edit) {
    const std::lock_guard lock{disk.mutex};
    edit();
  }
  void script(std::function<void(Turn&)> script) {
    change([&] { disk.script = std::move(script); });
  }
  unsigned count(Opcode opcode) {
    const std::lock_guard lock{disk.mutex};
    return disk.counts[static_cast<std::uint32_t>(opcode)];
  }
  void await(const std::function<bool()>& holds) {
    for (int turns = 0;; ++turns, std::this_thread::sleep_for(2ms)) {
      const std::lock_guard lock{disk.mutex};
      if (holds()) return;
      if (turns == 5000) FAIL("it never came about");
    }
  }

  std::string address() const { return fmt::format("{}:{}:/fs", nid(1), nid(2)); }

  Result<void> connect(const std::string& text) {
    if (!node_) node_ = start_node(nid(9));
    auto connected = Filesystem::connect(*node_, expect(Address::parse(text)), options, {});
    if (!connected) return connected.error();
    filesystem_ = std::move(*connected);
    return {};
  }
  Filesystem& filesystem() {
    if (!filesystem_) expect(connect(address()));
    return *filesystem_;
  }
  void disconnect() { filesystem_.reset(); }

  Result<Inode> find(const std::string& path) {
    return resolve_path(filesystem(), caller, path, true);
  }
  Result<Inode> stat(const std::string& path) {
    return complete_attributes(filesystem(), caller, expect(find(path)));
  }
  Result<File> open(const std::string& path) {
    const auto inode = find(path);
    return inode ? File::open(filesystem(), caller, *inode, R_OK) : inode.error();
  }
  Result<std::string> read(File& file, std::uint64_t offset = 0) const {
    for (std::string text;;) {
      const auto data = file.read(caller, offset + text.size(), 300'000);
      if (!data) return data.error();
      if (data->bytes.empty()) return text;
      text += as_text(data->bytes);
    }
  }
  Result<std::string> read(const std::string& path) {
    auto file = open(path);
    return file ? read(*file) : file.error();
  }
  // The names, each followed by a blank.
  Result<std::string> list(const std::string& path) {
    const auto entries = list_directory(filesystem(), caller, expect(find(path)));
    if (!entries) return entries.error();
    std::string names;
    for (const Entry& entry : *entries) names += entry.name + ' ';
    return names;
  }

  Disk disk;
  std::optional<Server> server{std::in_place, disk, nid(1)};
  Options options;
  Caller caller{1000, 1000};

 private:
  std::uint64_t last_id_ = 0;
  std::unique_ptr<Node> node_;
  std::unique_ptr<Filesystem> filesystem_;
};

}  // namespace ulnet::lustre::test
