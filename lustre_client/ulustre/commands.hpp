// ulustre's commands. An error that one returns is about its source.
#pragma once

#include "lustre_client/fs/file.hpp"
#include "lustre_client/ulustre/command_line.hpp"

namespace ulnet::lustre {

struct Session {
  Filesystem& filesystem;
  const Caller& caller;
  const CommandLine& line;
};

Result<void> run_ls(const Session& session);
Result<void> run_stat(const Session& session);
Result<void> run_df(const Session& session);
Result<void> run_getstripe(const Session& session);

Result<void> run_cat(const Session& session);
Result<void> run_cp(const Session& session);

Result<void> run_mount(const Session& session);

}  // namespace ulnet::lustre
