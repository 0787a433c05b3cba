// The commands of /dev/infiniband/uverbsN.
#pragma once

#include "tests/rig/device/completer.hpp"
#include "tests/rig/kernel/call.hpp"

namespace rig {

// Which of the commands that go to firmware this is, if it is one.
std::optional<Command> firmware_command(const Call& call);

class Uverbs {
 public:
  Uverbs(Contexts& contexts, Completer& completer, unsigned process)
      : contexts_(contexts), completer_(completer), process_(process) {}

  void run(int fd, Call& call);

 private:
  void open_context(int fd, Context& context, Call& call);
  void allocate_domain(Context& context, Call& call);
  void register_memory(Context& context, Call& call);
  void allocate_window(Context& context, Call& call);
  void create_address_handle(Context& context, Call& call);
  void create_channel(Call& call);
  void create_completion_queue(Context& context, Call& call);
  void create_shared_queue(Context& context, Call& call);
  void create_queue_pair(Context& context, Call& call);
  void modify_queue_pair(Context& context, Call& call);
  std::uint32_t free_queue_pair_number();

  Contexts& contexts_;
  Completer& completer_;
  unsigned process_;
  // By the application's descriptor. An entry stays until that number is given to another channel.
  std::map<int, std::shared_ptr<CompletionChannel>> channels_;
  // Handles and keys are never used again, so a stale one is always caught. The first keys would
  // have a meaning of their own on mlx5.
  std::uint32_t last_handle_ = 0;
  std::uint32_t last_key_index_ = 0xff;
  std::uint32_t queue_pairs_made_ = 0;
};

}  // namespace rig
