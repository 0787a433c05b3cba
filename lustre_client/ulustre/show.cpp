// The commands that describe files: ls, stat, df and getstripe.
#include <unistd.h>

#include <ctime>

#include "lustre_client/fs/names.hpp"
#include "lustre_client/ulustre/commands.hpp"
#include "lustre_client/ulustre/output.hpp"

namespace ulnet::lustre {
namespace {

Result<void> print(std::string_view text) {
  return write_all(STDOUT_FILENO, std::as_bytes(std::span{text}));
}

// A YAML string in double quotes.
std::string quoted_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return '"' + printable(escaped) + '"';
}

std::string time_text(std::int64_t seconds, const char* format) {
  const std::time_t time = seconds;
  std::tm parts{};
  char text[64];
  if (::localtime_r(&time, &parts) == nullptr) return fmt::to_string(seconds);
  return {text, std::strftime(text, sizeof text, format, &parts)};
}

std::string mode_text(std::uint32_t mode) {
  std::string text{"?pc?d?b?-?l?s???"[mode >> 12 & 15]};
  for (unsigned bit = 0; bit < 9; ++bit) text += (mode & 0400 >> bit) != 0 ? "rwx"[bit % 3] : '-';
  for (unsigned i = 0; i < 3; ++i) {
    char& letter = text[3 + 3 * i];
    if ((mode & S_ISUID >> i) != 0) letter = (letter == 'x' ? "sst" : "SST")[i];
  }
  return text;
}

std::string_view type_name(std::uint32_t mode) {
  if (S_ISREG(mode)) return "file";
  if (S_ISDIR(mode)) return "directory";
  if (S_ISLNK(mode)) return "symbolic link";
  if (S_ISFIFO(mode)) return "fifo";
  return S_ISSOCK(mode) ? "socket" : "device";
}

Result<std::string> long_line(const Session& session, Result<Inode> found, std::string_view name) {
  if (!found) return found.error();
  const auto inode = complete_attributes(session.filesystem, session.caller, std::move(*found));
  if (!inode) return inode.error();
  std::string shown = printable(name);
  if (inode->is_link()) {
    const auto target = read_link(session.filesystem, session.caller, *inode);
    if (!target) return target.error();
    shown += " -> " + printable(*target);
  }
  return fmt::format("{}{} {:3} {:5} {:5} {:12} {} {}\n", mode_text(inode->mode),
                     inode->acl.empty() ? ' ' : '+', inode->nlink, inode->uid, inode->gid,
                     inode->extent.size, time_text(inode->extent.mtime, "%F %R"), shown);
}

// Each entry takes several round trips, so threads share a batch of them.
std::vector<Result<std::string>> long_lines(const Session& session, const Inode& directory,
                                            std::span<const Entry> entries) {
  std::vector<Result<std::string>> lines(entries.size(), std::string{});
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = 0; (i = next++) < entries.size();) {
      const std::string& name = entries[i].name;
      lines[i] =
          long_line(session, look_up(session.filesystem, session.caller, directory, name), name);
    }
  };
  std::vector<std::thread> threads(std::min<std::size_t>(entries.size(), session.line.jobs));
  for (std::thread& thread : threads) thread = std::thread{work};
  for (std::thread& thread : threads) thread.join();
  return lines;
}

Result<void> print_long_listing(const Session& session, const Inode& directory,
                                std::span<const Entry> entries) {
  constexpr std::size_t batch_size = 256;
  std::size_t failures = 0;
  for (std::size_t at = 0; at < entries.size(); at += batch_size) {
    const auto batch = entries.subspan(at, std::min(batch_size, entries.size() - at));
    const auto lines = long_lines(session, directory, batch);
    if (session.caller.gives_up()) return interrupted;
    std::string text;
    for (std::size_t i = 0; i < lines.size(); ++i) {
      if (lines[i]) {
        text += *lines[i];
      } else {
        say(fmt::format("{}: {}", batch[i].name, lines[i].error().message()));
        ++failures;
      }
    }
    if (auto printed = print(text); !printed) return printed;
  }
  if (failures == 0) return {};
  return fail(Errc::io_error, "{} of {} entries could not be shown", failures, entries.size());
}

Result<std::string> describe_stripes(const Session& session, const Inode& directory) {
  const auto striping = decode_striping(directory);
  if (!striping) return striping.error();
  std::string text = fmt::format("hash_type: {:#x}\nstripes:\n", striping->hash_type);
  for (const Fid& stripe : striping->stripes) {
    const auto mdt = session.filesystem.mdt_of(stripe, session.caller);
    if (!mdt) return mdt.error();
    text += stripe ? fmt::format("  - {{mdt: {}, fid: \"{}\"}}\n", *mdt, to_string(stripe))
                   : "  - lost\n";
  }
  return text;
}

std::string describe_component(const Component& component) {
  std::string text = fmt::format(
      "      - start: {}\n        end: {}\n        flags: {:#x}\n        pattern: {:#x}\n"
      "        stripe_size: {}\n",
      component.start, component.end == no_end ? "EOF" : fmt::to_string(component.end),
      component.flags, component.pattern, component.stripe_bytes);
  if (!component.pool.empty())
    text += fmt::format("        pool: {}\n", quoted_text(component.pool));
  if (component.is_on_mdt) return text + "        on_mdt: true\n";
  text += fmt::format("        stripe_count: {}\n        objects:{}\n", component.objects.size(),
                      component.objects.empty() ? " []" : "");
  for (const Object& object : component.objects) {
    text += fmt::format("          - {{ost: {}, id: \"{}\"}}\n", object.ost, to_string(object.id));
  }
  return text;
}

Result<std::string> describe_layout(const Inode& file) {
  if (!file.is_regular())
    return fail(Errc::invalid_argument, "a {} has no layout", type_name(file.mode));
  const auto layout = decode_layout(file.layout, file.fid);
  if (!layout) return layout.error();
  std::string text = fmt::format("generation: {}\nmirrors:\n", layout->generation);
  for (const Mirror& mirror : layout->mirrors) {
    text += fmt::format("  - id: {}\n", mirror.id);
    if (mirror.refusal)
      text += fmt::format("    refused: {}\n", quoted_text(mirror.refusal->message()));
    text += mirror.components.empty() ? "    components: []\n" : "    components:\n";
    for (const Component& component : mirror.components) text += describe_component(component);
  }
  return text;
}

}  // namespace

Result<void> run_ls(const Session& session) {
  const auto& [filesystem, caller, line] = session;
  auto inode = resolve_path(filesystem, caller, line.address.path, false);
  if (inode && inode->is_link() && !line.is_long) {
    auto target = resolve_path(filesystem, caller, line.address.path, true);
    if (target) inode = std::move(target);
  }
  if (!inode) return inode.error();
  if (!inode->is_directory()) {
    const std::string name = line.address.path.substr(line.address.path.rfind('/') + 1);
    const auto text = line.is_long ? long_line(session, *inode, name) : printable(name) + '\n';
    return text ? print(*text) : text.error();
  }

  auto entries = list_directory(filesystem, caller, *inode);
  if (!entries) return entries.error();
  if (!line.shows_hidden) std::erase_if(*entries, [](auto& entry) { return entry.name[0] == '.'; });
  if (line.is_long) return print_long_listing(session, *inode, *entries);
  std::string text;
  for (const Entry& entry : *entries) text += printable(entry.name) + '\n';
  return print(text);
}

Result<void> run_stat(const Session& session) {
  const auto& [filesystem, caller, line] = session;
  auto inode = resolve_path(filesystem, caller, line.address.path, false);
  if (inode) inode = complete_attributes(filesystem, caller, *inode);
  if (!inode) return inode.error();
  const auto mdt = filesystem.mdt_of(inode->fid, caller);
  if (!mdt) return mdt.error();
  const Extent& extent = inode->extent;
  const auto time = [](std::int64_t seconds) { return time_text(seconds, "%FT%T%z"); };
  std::string text = fmt::format(
      "type: {}\nsize: {}\nblocks: {}\nmode: \"{:04o}\"\nuid: {}\ngid: {}\nlinks: {}\ninode: {}\n"
      "fid: \"{}\"\nmdt: {}\natime: {}\nmtime: {}\nctime: {}\n",
      type_name(inode->mode), extent.size, extent.blocks, inode->mode & 07777, inode->uid,
      inode->gid, inode->nlink, inode_number(inode->fid), to_string(inode->fid), *mdt,
      time(extent.atime), time(extent.mtime), time(extent.ctime));
  if (inode->is_encrypted) {
    text += "encrypted: true\n";
  } else if (inode->is_link()) {
    const auto target = read_link(filesystem, caller, *inode);
    if (!target) return target.error();
    text += fmt::format("target: {}\n", quoted_text(*target));
  }
  return print(text);
}

Result<void> run_df(const Session& session) {
  const auto usage = session.filesystem.usage(session.caller);
  if (!usage) return usage.error();
  constexpr std::string_view row = "{:10} {:>14} {:>14} {:>14} {:>12} {:>12}\n";
  return print(fmt::format(row, "Filesystem", "1K-blocks", "Used", "Available", "Inodes", "IFree") +
               fmt::format(row, session.line.address.filesystem, usage->bytes / 1024,
                           (usage->bytes - usage->free_bytes) / 1024, usage->available_bytes / 1024,
                           usage->files, usage->free_files));
}

Result<void> run_getstripe(const Session& session) {
  const auto inode =
      resolve_path(session.filesystem, session.caller, session.line.address.path, true);
  if (!inode) return inode.error();
  const auto text =
      inode->is_directory() ? describe_stripes(session, *inode) : describe_layout(*inode);
  return text ? print(*text) : text.error();
}

}  // namespace ulnet::lustre
