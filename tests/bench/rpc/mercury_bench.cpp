// Mercury's entrant in the RPC benchmark. ./run builds it against the Mercury that it is given.
//   mercury_bench ADDRESS [no-multi-recv]
// Both ends poll in one thread without locks, and reuse their handles and registrations.
#include <mercury.h>
#include <mercury_bulk.h>
#include <mercury_proc_bulk.h>

#include <array>
#include <cstdlib>
#include <string>

#include "cases.hpp"

namespace rpc_bench {
namespace {

void must(hg_return_t result, const char* what) {
  if (result == HG_SUCCESS) return;
  std::fprintf(stderr, "mercury_bench: %s: %s\n", what, HG_Error_to_string(result));
  ::_exit(1);
}

struct BulkInput {
  hg_bulk_t bulk = HG_BULK_NULL;
  std::uint32_t slot = 0, server_writes = 0;
};

hg_return_t code_bulk_input(hg_proc_t proc, void* data) {
  auto& input = *static_cast<BulkInput*>(data);
  must(hg_proc_hg_bulk_t(proc, &input.bulk), "code the bulk");
  must(hg_proc_uint32_t(proc, &input.slot), "code the slot");
  return hg_proc_uint32_t(proc, &input.server_writes);
}

hg_return_t respond(hg_handle_t handle) {
  must(HG_Respond(handle, nullptr, nullptr, nullptr), "respond");
  return HG_Destroy(handle);
}

struct Side {
  struct Slot {
    hg_bulk_t bulk = HG_BULK_NULL;
    hg_handle_t request = HG_HANDLE_NULL;  // At the server.
    BulkInput input;
  };

  Side(const char* address, bool listens, bool multi_recv) {
    hg_init_info info{};
    info.na_init_info.progress_mode = NA_NO_BLOCK;
    info.na_init_info.thread_mode = NA_THREAD_MODE_SINGLE;
    info.no_loopback = 1;
    info.no_multi_recv = multi_recv ? 0 : 1;
    mercury = HG_Init_opt2(address, listens, HG_VERSION(2, 4), &info);
    context = mercury != nullptr ? HG_Context_create(mercury) : nullptr;
    must(context != nullptr ? HG_SUCCESS : HG_PROTONOSUPPORT, address);
    null_id = HG_Register_name(mercury, "null", nullptr, nullptr, respond);
    bulk_id = HG_Register_name(mercury, "bulk", code_bulk_input, nullptr, move_bulk);
    must(HG_Register_data(mercury, bulk_id, this, nullptr), "register");
    for (unsigned i = 0; i < bulk_window; ++i) {
      void* data = &memory[i * bulk_bytes];
      const hg_size_t size = bulk_bytes;
      must(HG_Bulk_create(mercury, 1, &data, &size, HG_BULK_READWRITE, &slots[i].bulk), "expose");
    }
  }

  static hg_return_t move_bulk(hg_handle_t handle) {
    const hg_info& info = *HG_Get_info(handle);
    Side& self = *static_cast<Side*>(HG_Registered_data(info.hg_class, info.id));
    BulkInput input;
    must(HG_Get_input(handle, &input), "decode");
    Slot& slot = self.slots.at(input.slot);
    slot.request = handle;
    slot.input = input;
    const auto moved = [](const hg_cb_info* done) {
      Slot& ended = *static_cast<Slot*>(done->arg);
      must(done->ret, "transfer");
      must(HG_Free_input(ended.request, &ended.input), "free the input");
      return respond(ended.request);
    };
    return HG_Bulk_transfer(info.context, moved, &slot,
                            input.server_writes != 0 ? HG_BULK_PUSH : HG_BULK_PULL, info.addr,
                            input.bulk, 0, slot.bulk, 0, bulk_bytes, HG_OP_ID_IGNORE);
  }

  bool progress() const {
    unsigned count = 0;
    must(HG_Event_progress(context, &count), "progress");
    if (count != 0) must(HG_Event_trigger(context, count, nullptr), "trigger");
    return count != 0;
  }

  hg_class_t* mercury = nullptr;
  hg_context_t* context = nullptr;
  hg_id_t null_id = 0, bulk_id = 0;
  std::vector<char> memory = std::vector<char>(bulk_window * bulk_bytes, 1);
  std::array<Slot, bulk_window> slots;
};

using AddressText = std::array<char, 256>;

void serve(const char* address, bool multi_recv, int to_client) {
  const Side side{address, true, multi_recv};
  hg_addr_t self = HG_ADDR_NULL;
  AddressText text{};
  hg_size_t size = text.size();
  must(HG_Addr_self(side.mercury, &self), "get the address");
  must(HG_Addr_to_string(side.mercury, text.data(), &size, self), "print the address");
  if (::write(to_client, text.data(), text.size()) < 0) return;
  for (;;) side.progress();
}

class MercuryLoad final : public Load {
 public:
  MercuryLoad(const char* address, bool multi_recv, const char* server_name)
      : side_(address, false, multi_recv) {
    hg_addr_t server = HG_ADDR_NULL;
    must(HG_Addr_lookup2(side_.mercury, server_name, &server), server_name);
    for (unsigned slot = 0; slot < largest_window; ++slot) {
      Caller& caller = callers_[slot] = {this, slot};
      must(HG_Create(side_.context, server, side_.null_id, &caller.null_handle), "make a handle");
      must(HG_Create(side_.context, server, side_.bulk_id, &caller.bulk_handle), "make a handle");
    }
  }

 private:
  struct Caller {
    MercuryLoad* load = nullptr;
    unsigned slot = 0;
    hg_handle_t null_handle = HG_HANDLE_NULL, bulk_handle = HG_HANDLE_NULL;
  };

  void start(const Case& chosen, unsigned slot) override {
    const auto answered = [](const hg_cb_info* done) {
      const Caller& caller = *static_cast<Caller*>(done->arg);
      must(done->ret, "call");
      caller.load->answered_slots_.push_back(caller.slot);
      return HG_SUCCESS;
    };
    Caller& caller = callers_[slot];
    if (chosen.kind == Case::null_call) {
      return must(HG_Forward(caller.null_handle, answered, &caller, nullptr), "forward");
    }
    BulkInput input{side_.slots.at(slot).bulk, slot, chosen.kind == Case::server_writes};
    must(HG_Forward(caller.bulk_handle, answered, &caller, &input), "forward");
  }

  // A handle is reused only once its callback has returned.
  bool progress() override {
    const bool worked = side_.progress();
    for (const unsigned slot : answered_slots_) ended(slot);
    answered_slots_.clear();
    return worked;
  }

  Side side_;
  std::array<Caller, largest_window> callers_;
  std::vector<unsigned> answered_slots_;
};

}  // namespace
}  // namespace rpc_bench

int main(int argc, char** argv) {
  using namespace rpc_bench;
  int ends[2];
  if (argc < 2 || ::pipe(ends) != 0) return 2;
  const bool multi_recv = argc == 2;
  run_pair([&] { serve(argv[1], multi_recv, ends[1]); },
           [&] {
             AddressText server{};
             ::close(ends[1]);
             if (::read(ends[0], server.data(), server.size()) <= 0) ::_exit(1);
             MercuryLoad{argv[1], multi_recv, server.data()}.report(common_cases);
           });
}
