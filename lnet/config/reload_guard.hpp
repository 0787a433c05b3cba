// Keeps a file that was emptied or cut short, as by a full disk or a failed copy, from taking a
// node's last net, its routes or a protection away.
#pragma once

#include <map>
#include <string>

#include "lnet/config/plan.hpp"

namespace ulnet::config {

// The plain text of files, by name.
using FileTexts = std::map<std::string, std::string>;

FileTexts texts_of(const std::vector<ConfigFile>& files);

// Files that are to replace a node's whole configuration.
struct Reload {
  const FileTexts& earlier;  // Of the last replacement that succeeded.
  const FileTexts& files;
  const Config& config;  // What was read from `files`.
  const State& from;
  const State& to;
};

// Most prefixes of a good file are good files, so what a file leaves out proves nothing. This
// reports each grave loss that the files do not ask for in so many words, and lesser losses if a
// file shows signs of damage.
void refuse_accidental_loss(const Reload& reload, const Environment& environment,
                            Diagnostics& diagnostics);

}  // namespace ulnet::config
