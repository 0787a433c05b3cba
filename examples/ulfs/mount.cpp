// ulfs-mount CONFIG MOUNTPOINT SERVER...: the FUSE client. It stays in the foreground until it is
// unmounted. FUSE runs each operation on one of its threads, which simply blocks on its calls.
#define FUSE_USE_VERSION 31
#include <fuse.h>
#include <unistd.h>

#include "cluster.hpp"
#include "startup.hpp"

using namespace ulfs;

namespace {

Cluster& cluster() { return *static_cast<Cluster*>(fuse_get_context()->private_data); }

// The servers keep nothing for an open file: the handle is the file's id.
FileId file_of(const fuse_file_info* info) { return {info->fh}; }

void* on_init(fuse_conn_info* connection, fuse_config* config) {
  // The kernel cannot know when a lease ends, so it asks this process for attributes each time,
  // also before it reads from its pages. It drops those if the size or the time has changed.
  config->attr_timeout = config->entry_timeout = 0;
  connection->want |= FUSE_CAP_AUTO_INVAL_DATA;
  connection->want &= ~FUSE_CAP_ATOMIC_O_TRUNC;  // The kernel then calls truncate.
  return &cluster();
}

int on_getattr(const char* path, struct stat* status, fuse_file_info*) {
  Attributes found;
  if (const int error = cluster().look_up(path, found)) return error;
  *status = {};
  status->st_mode = found.mode;
  status->st_nlink = found.links;
  status->st_uid = ::getuid();
  status->st_gid = ::getgid();
  status->st_size = static_cast<off_t>(found.size);
  status->st_blocks = (status->st_size + 511) / 512;
  status->st_blksize = 1 << 20;
  status->st_atim = {found.accessed.seconds, found.accessed.nanoseconds};
  status->st_mtim = {found.modified.seconds, found.modified.nanoseconds};
  status->st_ctim = {found.changed.seconds, found.changed.nanoseconds};
  return 0;
}

int on_readdir(const char* path, void* listing, fuse_fill_dir_t fill, off_t, fuse_file_info*,
               fuse_readdir_flags) {
  for (std::uint64_t offset = 0;;) {
    std::string answer;
    if (const int error = cluster().ask(NameOp::list, path, {.offset = offset}, {}, &answer)) {
      return error;
    }
    if (answer.size() <= sizeof offset) return 0;
    offset = *decode<std::uint64_t>(answer);
    for (std::size_t at = sizeof offset; at < answer.size(); at += std::strlen(&answer[at]) + 1) {
      if (fill(listing, &answer[at], nullptr, 0, {}) != 0) return -ENOMEM;
    }
  }
}

int on_readlink(const char* path, char* target, std::size_t room) {
  std::string answer;
  const int error = cluster().ask(NameOp::read_link, path, {}, {}, &answer);
  target[answer.copy(target, room - 1)] = '\0';
  return error;
}

int on_open(const char* path, fuse_file_info* info) {
  Attributes found;
  const int error = cluster().look_up(path, found);
  info->fh = found.file.value;
  info->keep_cache = cluster().keeps_pages(path);
  return error;
}

int on_truncate(const char* path, off_t size, fuse_file_info*) {
  Attributes found;
  if (const int error = cluster().look_up(path, found)) return error;
  const Arguments arguments{.file = found.file, .size = static_cast<std::uint64_t>(size)};
  if (const int error = cluster().tell_objects(ObjectOp::truncate, arguments)) return error;
  return cluster().ask(NameOp::set_size, path, arguments);
}

int on_create(const char* path, mode_t mode, fuse_file_info* info) {
  info->fh = cluster().new_file().value;
  const int error = cluster().ask(NameOp::create, path, {.file = file_of(info), .mode = mode});
  if (error != -EEXIST || (info->flags & O_EXCL) != 0) return error;
  // Another client was first.
  if (const int failed = on_open(path, info)) return failed;
  return (info->flags & O_TRUNC) != 0 ? on_truncate(path, 0, info) : 0;
}

int on_read(const char* path, char* data, std::size_t size, off_t at, fuse_file_info* info) {
  const auto offset = static_cast<std::uint64_t>(at);
  const int met_hole = cluster().transfer(ObjectOp::read, file_of(info), offset, {data, size});
  if (met_hole <= 0) return met_hole < 0 ? met_hole : static_cast<int>(size);
  Attributes found;
  if (const int error = cluster().look_up(path, found)) return error;
  if (found.file != file_of(info)) return -ESTALE;
  return static_cast<int>(std::clamp(found.size, offset, offset + size) - offset);
}

int on_write(const char* path, const char* data, std::size_t size, off_t at, fuse_file_info* info) {
  const auto offset = static_cast<std::uint64_t>(at);
  const FileId file = file_of(info);
  int error = cluster().transfer(ObjectOp::write, file, offset, {const_cast<char*>(data), size});
  if (error != 0) return error;
  error = cluster().ask(NameOp::note_written, path, {.file = file, .size = offset + size});
  return error != 0 ? error : static_cast<int>(size);
}

int on_fsync(const char* path, int, fuse_file_info* info) {
  if (const int error = cluster().tell_objects(ObjectOp::sync, {.file = file_of(info)}))
    return error;
  return cluster().ask(NameOp::sync, path);
}

// The name goes first: a crash in between leaves objects without a name, and never the reverse.
int drop_name(NameOp op, const char* path, std::uint32_t flags = 0, std::string_view other = {}) {
  std::string answer;
  if (const int error = cluster().ask(op, path, {.flags = flags}, other, &answer)) return error;
  if (const FileId orphan = decode<FileId>(answer).value_or(FileId{})) {
    cluster().tell_objects(ObjectOp::remove, {.file = orphan});
  }
  return 0;
}

fuse_operations make_operations() {
  fuse_operations on{};
  on.init = on_init;
  on.getattr = on_getattr;
  on.readdir = on_readdir;
  on.readlink = on_readlink;
  on.open = on_open;
  on.create = on_create;
  on.truncate = on_truncate;
  on.read = on_read;
  on.write = on_write;
  on.fsync = on_fsync;
  on.fsyncdir = [](const char* path, int, fuse_file_info*) {
    return cluster().ask(NameOp::sync, path);
  };
  on.unlink = [](const char* path) { return drop_name(NameOp::remove, path); };
  on.rename = [](const char* from, const char* to, unsigned flags) {
    return drop_name(NameOp::rename, from, flags, to + 1);
  };
  on.mkdir = [](const char* path, mode_t mode) {
    return cluster().ask(NameOp::make_dir, path, {.mode = mode});
  };
  on.rmdir = [](const char* path) { return cluster().ask(NameOp::remove_dir, path); };
  on.symlink = [](const char* target, const char* path) {
    return cluster().ask(NameOp::make_link, path, {}, target);
  };
  on.chmod = [](const char* path, mode_t mode, fuse_file_info*) {
    return cluster().ask(NameOp::set_mode, path, {.mode = mode});
  };
  on.chown = [](const char*, uid_t user, gid_t group, fuse_file_info*) {
    // All belongs to whoever mounted it.
    const bool same_user = user == ::getuid() || user == static_cast<uid_t>(-1);
    return same_user && (group == ::getgid() || group == static_cast<gid_t>(-1)) ? 0 : -EPERM;
  };
  on.utimens = [](const char* path, const timespec* times, fuse_file_info*) {
    return cluster().ask(NameOp::set_times, path,
                         {.accessed = {times[0].tv_sec, times[0].tv_nsec},
                          .modified = {times[1].tv_sec, times[1].tv_nsec}});
  };
  return on;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4 || argc > static_cast<int>(3 + max_servers)) {
    std::fputs("Usage: ulfs-mount CONFIG MOUNTPOINT SERVER...  (at most 255)\n", stderr);
    return 2;
  }
  std::vector<ulnet::Nid> nids;
  for (int index = 3; index < argc; ++index) nids.push_back(or_exit(ulnet::resolve(argv[index])));

  Network network{argv[1], true};
  for (const auto& nid : nids) {
    const auto answer = network.node->ping({nid}, {.timeout = std::chrono::seconds{30}});
    if (!answer) give_up("cannot reach " + to_string(nid) + ": " + answer.error().message());
  }
  const auto client = or_exit(ulnet::rpc::Client::create(*network.node));
  Cache cache;
  const auto revocations = or_exit(ulnet::rpc::Service::create(
      *network.node, {.portal = revocations_portal, .max_request_bytes = max_name_request_bytes},
      [&](ulnet::rpc::Request request) { cache.revoke(std::move(request)); }));
  Cluster servers{*client, cache, seat_servers(*client, nids)};

  // In the foreground, because the node's threads would not survive a fork.
  // libfuse 3.14 complains about its own default for max_idle_threads.
  const char* options = "default_permissions,fsname=ulfs,max_idle_threads=10";
  const char* words[] = {argv[0], "-f", "-o", options, "--", argv[2]};
  const fuse_operations operations = make_operations();
  return fuse_main(std::size(words), const_cast<char**>(words), &operations, &servers) == 0 ? 0 : 1;
}
