#include "lustre_client/fs/snapshot.hpp"

#include <algorithm>

#include "lustre_client/wire/directory.hpp"

namespace ulnet::lustre {
namespace {

constexpr unsigned max_measurements = 32;

enum class Writers : std::uint8_t { flush, keep_locks };

// An errno of an OST, such as ENOENT, would mislead a caller who takes it to be about the file.
Error object_error(const Component& component, const Object& object, const Error& error) {
  if (!error.from_handler) return error;
  const std::string place = component.is_on_mdt ? "the MDT" : fmt::format("OST {}", object.ost);
  return fail(Errc::io_error, "the file's object on {}: {}", place, error.message());
}

Result<Snapshot> measure(Filesystem& filesystem, const Caller& caller, const Mirror& mirror,
                         bool has_other_mirrors, Writers writers) {
  std::deque<Answer> answers;
  for (const Component& component : mirror.components) {
    const Service service = component.is_on_mdt ? Service::mdt : Service::ost;
    for (const Object& object : component.objects) {
      Request request = writers == Writers::flush && !component.is_on_mdt
                            ? object_getattr_request(object.id)
                            : glimpse_request(service, object.id, filesystem.node().draw_secret());
      answers.push_back(ask_object(filesystem, caller, object, request, has_other_mirrors));
    }
  }

  Snapshot snapshot{{}, mirror, {}, has_other_mirrors};
  Extent& total = snapshot.inode.extent;
  total.atime = total.mtime = total.ctime = INT64_MIN;
  for (const Component& component : mirror.components) {
    auto& sizes = snapshot.object_sizes.emplace_back();
    for (const Object& object : component.objects) {
      const auto extent = answers.front().decode(caller.gives_up, decode_extent);
      answers.pop_front();
      if (!extent) return object_error(component, object, extent.error());
      const auto reach = component.file_size(sizes.size(), extent->size);
      if (!reach) return malformed("size of an object");
      total.size = std::max(total.size, *reach);
      total.merge(*extent);
      sizes.push_back(extent->size);
    }
  }
  return snapshot;
}

// Goes round the mirrors for as long as one of them may yet come back.
Result<Snapshot> measure_any_mirror(Filesystem& filesystem, const Caller& caller,
                                    const Inode& inode, const FailedMirrors& failed,
                                    Writers writers) {
  const auto layout = decode_layout(inode.layout, inode.fid);
  if (!layout) return layout.error();
  std::vector<const Mirror*> mirrors;
  for (const Mirror& mirror : layout->mirrors) {
    if (!mirror.refusal && !failed.ids.contains(mirror.id)) mirrors.push_back(&mirror);
  }
  if (mirrors.empty() && failed.why) return *failed.why;
  if (mirrors.empty()) return *layout->mirrors.front().refusal;

  const Options& options = filesystem.options();
  const TimePoint deadline = after(std::chrono::steady_clock::now(), options.patience);
  while (true) {
    std::optional<Error> failure;
    for (const Mirror* mirror : mirrors) {
      auto snapshot = measure(filesystem, caller, *mirror, mirrors.size() > 1, writers);
      if (snapshot || snapshot.code() == interrupted) return snapshot;
      if (!failure || snapshot.code() == Errc::timed_out) failure = snapshot.error();
    }
    if (failure->code != Errc::timed_out || std::chrono::steady_clock::now() >= deadline) {
      return *failure;
    }
    if (caller.gives_up && caller.gives_up()) return Error{interrupted, "interrupted"};
    std::this_thread::sleep_for(options.pause);
  }
}

Result<Snapshot> measure_file(Filesystem& filesystem, const Caller& caller, Inode inode,
                              FailedMirrors& failed, Writers writers) {
  for (unsigned attempt = 0; attempt < max_measurements; ++attempt) {
    auto snapshot = measure_any_mirror(filesystem, caller, inode, failed, writers);
    if (snapshot.code() == interrupted) return snapshot;

    // Nobody tells a client without locks that the objects are no longer the file's.
    auto now = fetch_inode(filesystem, caller, inode.fid);
    if (!now) return now.error();
    if (now->layout != inode.layout) {
      inode = std::move(*now);
      failed = {};
      continue;
    }
    if (!snapshot) return snapshot;
    // An MDT knows the size of a file whose mirrors are in step. A shorter mirror has lost data.
    if (now->has_size && !now->layout.empty() && snapshot->size() < now->extent.size) {
      failed.ids.insert(snapshot->mirror.id);
      failed.why = fail(Errc::io_error, "a mirror has only {} of the file's {} bytes",
                        snapshot->size(), now->extent.size);
      continue;
    }
    if (!now->has_size) now->extent.merge(snapshot->inode.extent);
    if (!now->layout.empty()) now->extent.size = snapshot->size();
    now->has_size = true;
    snapshot->inode = std::move(*now);
    return snapshot;
  }
  return fail(Errc::io_error, "the file's layout keeps changing");
}

Result<Inode> add_up_stripes(Filesystem& filesystem, const Caller& caller, Inode directory) {
  const auto striping = decode_striping(directory);
  // A directory that cannot be listed still has attributes of its own.
  if (!striping || striping->stripes.front() == directory.fid) return directory;
  std::vector<Answer> answers;
  for (const Fid& stripe : striping->stripes) {
    if (!stripe) continue;
    answers.push_back(
        filesystem.ask_mdt(getattr_request(caller.identity(), stripe), stripe, caller));
  }
  directory.extent = {};
  directory.nlink = 2;
  for (Answer& answer : answers) {
    auto stripe = answer.decode(caller.gives_up, decode_inode);
    if (stripe.code() == Errc::not_found) continue;  // It has been merged into the others.
    if (!stripe) return stripe;
    directory.extent.size += stripe->extent.size;
    directory.extent.merge(stripe->extent);
    // A count of 1 stands for more subdirectories than the disk can count.
    const bool is_uncounted = directory.nlink == 1 || stripe->nlink < 2;
    directory.nlink = is_uncounted ? 1 : directory.nlink + stripe->nlink - 2;
  }
  return directory;
}

}  // namespace

Result<Snapshot> take_snapshot(Filesystem& filesystem, const Caller& caller, Inode inode,
                               FailedMirrors& failed) {
  return measure_file(filesystem, caller, std::move(inode), failed, Writers::flush);
}

Result<Inode> complete_attributes(Filesystem& filesystem, const Caller& caller, Inode inode) {
  if (inode.is_directory()) return add_up_stripes(filesystem, caller, std::move(inode));
  if (!inode.is_regular() || inode.has_size) return inode;
  FailedMirrors none;
  auto snapshot = measure_file(filesystem, caller, std::move(inode), none, Writers::keep_locks);
  if (!snapshot) return snapshot.error();
  return std::move(snapshot->inode);
}

Answer ask_object(Filesystem& filesystem, const Caller& caller, const Object& object,
                  Request request, bool has_other_mirrors, Bulk bulk) {
  if (request.service == Service::mdt) {
    return filesystem.ask_mdt(std::move(request), object.id, caller, std::move(bulk));
  }
  const Options& options = filesystem.options();
  const Duration patience =
      has_other_mirrors ? std::min(options.mirror_patience, options.patience) : options.patience;
  return filesystem.ask(std::move(request), object.ost, caller, patience, std::move(bulk));
}

}  // namespace ulnet::lustre
