#include "tests/rig/kernel/uverbs.hpp"

#include <sys/mman.h>

#include "tests/rig/device/packets.hpp"
#include "tests/rig/device/wire.hpp"
#include "tests/rig/kernel/queue_pair_states.hpp"

namespace rig {
namespace {

constexpr std::uint32_t max_queue_pairs = 1 << Wire::queue_pair_bits;
constexpr std::uint64_t page_size = 4096;

template <class Objects>
auto& object_of(Objects& objects, std::uint32_t handle) {
  const auto found = objects.find(handle);
  require(found != objects.end());
  return found->second;
}

bool destroys(unsigned command) {
  return command == IB_USER_VERBS_CMD_DEALLOC_PD || command == IB_USER_VERBS_CMD_DEREG_MR ||
         command == IB_USER_VERBS_CMD_DEALLOC_MW || command == IB_USER_VERBS_CMD_DESTROY_CQ ||
         command == IB_USER_VERBS_CMD_DESTROY_SRQ || command == IB_USER_VERBS_CMD_DESTROY_QP ||
         command == IB_USER_VERBS_CMD_DESTROY_AH;
}

template <class Predicate>
bool any_queue_pair(const Context& context, Predicate predicate) {
  return std::ranges::any_of(context.queue_pairs,
                             [&](const auto& each) { return predicate(each.second); });
}

std::uint32_t async_events_read(Context& context, const EventSource& source) {
  return source.async_events - context.async.withdraw(source.user_handle);
}

// Faults the pages in as pinning would, and so fails if they are unmapped or not writable.
bool can_pin(std::uint64_t start, std::uint64_t size, bool writable) {
  static const bool kernel_can_tell = ::madvise(nullptr, 0, MADV_POPULATE_READ) == 0;
  const std::uint64_t offset = start % page_size;
  return !kernel_can_tell || ::madvise(memory_at(start - offset), offset + size,
                                       writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

void query_device(const Adapter& adapter, Call& call) {
  const Model& model = *adapter.model;
  ib_uverbs_query_device_resp answer{};
  answer.node_guid = answer.sys_image_guid = htobe64(adapter.guid());
  answer.max_mr_size = UINT64_MAX;
  answer.page_size_cap = ~(page_size - 1);
  answer.vendor_id = model.pci_vendor;
  answer.vendor_part_id = model.pci_device;
  answer.device_cap_flags = model.capability_flags | IBV_DEVICE_PORT_ACTIVE_EVENT |
                            IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_MGT_EXTENSIONS;
  answer.max_qp = answer.max_cq = answer.max_pd = max_queue_pairs;
  answer.max_mr = answer.max_mw = 1 << 24;
  answer.max_qp_wr = model.max_requests;
  answer.max_sge = answer.max_sge_rd = model.max_sge;
  answer.max_cqe = model.max_completions;
  answer.max_qp_rd_atom = answer.max_qp_init_rd_atom = 16;
  answer.max_res_rd_atom = 16 * max_queue_pairs;
  if (model.max_shared_receives != 0) {
    answer.max_srq = max_queue_pairs;
    answer.max_srq_wr = model.max_shared_receives;
    answer.max_srq_sge = model.max_sge;
  }
  answer.max_pkeys = answer.phys_port_cnt = 1;
  call.reply(bytes_of(answer));
}

void query_port(const Adapter& adapter, Call& call) {
  constexpr std::uint8_t four_lanes = 2, edr = 32, polling = 2, link_up = 5;
  require(call.request<ib_uverbs_query_port>().port_num == 1);
  ib_uverbs_query_port_resp answer{};
  answer.max_msg_sz = 1 << 30;
  answer.gid_tbl_len = answer.pkey_tbl_len = 1;
  answer.lid = adapter.lid();
  answer.state = adapter.port_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  answer.phys_state = adapter.port_up ? link_up : polling;
  answer.max_mtu = answer.active_mtu = IBV_MTU_4096;
  answer.active_width = four_lanes;
  answer.active_speed = edr;
  answer.link_layer = adapter.model->ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  call.reply(bytes_of(answer));
}

void free_domain(Context& context, Call& call) {
  const std::uint32_t domain = call.request<ib_uverbs_dealloc_pd>().pd_handle;
  require(
      !context.keys.uses_domain(domain) &&
          std::ranges::none_of(context.address_handles,
                               [&](const auto& each) { return each.second == domain; }) &&
          !any_queue_pair(context, [&](const QueuePair& each) { return each.domain == domain; }) &&
          std::ranges::none_of(context.shared_queues,
                               [&](const auto& each) { return each.second.domain == domain; }),
      EBUSY);
  require(context.domains.erase(domain) != 0);
}

void destroy_completion_queue(Context& context, Call& call) {
  const std::uint32_t handle = call.request<ib_uverbs_destroy_cq>().cq_handle;
  CompletionQueue& queue = object_of(context.completion_queues, handle);
  const auto uses_it = [&](const QueuePair& each) {
    return each.send_completions == &queue || each.receive_completions == &queue;
  };
  require(!any_queue_pair(context, uses_it), EBUSY);
  const unsigned unread = queue.channel ? queue.channel->withdraw(queue.user_handle) : 0;
  call.reply(bytes_of(ib_uverbs_destroy_cq_resp{queue.completion_events - unread,
                                                async_events_read(context, queue)}));
  context.completion_queues.erase(handle);
}

void modify_shared_queue(Context& context, Call& call) {
  const auto command = call.request<ib_uverbs_modify_srq>();
  SharedQueue& queue = object_of(context.shared_queues, command.srq_handle);
  require(command.attr_mask == IBV_SRQ_LIMIT && command.srq_limit <= queue.sizes.max_wr);
  queue.sizes.srq_limit = command.srq_limit;
}

void destroy_shared_queue(Context& context, Call& call) {
  const std::uint32_t handle = call.request<ib_uverbs_destroy_srq>().srq_handle;
  const SharedQueue& queue = object_of(context.shared_queues, handle);
  require(!any_queue_pair(context, [&](const QueuePair& each) { return each.shared == &queue; }),
          EBUSY);
  call.reply(bytes_of(async_events_read(context, queue)));
  context.shared_queues.erase(handle);
}

void destroy_queue_pair(Context& context, Call& call) {
  const std::uint32_t handle = call.request<ib_uverbs_destroy_qp>().qp_handle;
  call.reply(bytes_of(async_events_read(context, object_of(context.queue_pairs, handle))));
  context.queue_pairs.erase(handle);
}

}  // namespace

std::optional<Command> firmware_command(const Call& call) {
  constexpr std::pair<unsigned, Command> commands[] = {
      {IB_USER_VERBS_CMD_REG_MR, Command::register_memory},
      {IB_USER_VERBS_CMD_DEREG_MR, Command::deregister_memory},
      {IB_USER_VERBS_CMD_ALLOC_MW, Command::allocate_window},
      {IB_USER_VERBS_CMD_DEALLOC_MW, Command::free_window},
      {IB_USER_VERBS_CMD_CREATE_CQ, Command::create_completion_queue},
      {IB_USER_VERBS_CMD_DESTROY_CQ, Command::destroy_completion_queue},
      {IB_USER_VERBS_CMD_CREATE_SRQ, Command::create_shared_queue},
      {IB_USER_VERBS_CMD_DESTROY_SRQ, Command::destroy_shared_queue},
      {IB_USER_VERBS_CMD_CREATE_QP, Command::create_queue_pair},
      {IB_USER_VERBS_CMD_MODIFY_QP, Command::modify_queue_pair},
      {IB_USER_VERBS_CMD_DESTROY_QP, Command::destroy_queue_pair}};
  for (const auto& [number, command] : commands) {
    if (number == call.command()) return command;
  }
  return std::nullopt;
}

void Uverbs::run(int fd, Call& call) {
  Context& context = contexts_.at(fd);
  require(!context.dead || destroys(call.command()), EIO);
  require((context.vendor == nullptr) == (call.command() == IB_USER_VERBS_CMD_GET_CONTEXT));
  switch (call.command()) {
    case IB_USER_VERBS_CMD_GET_CONTEXT:
      return open_context(fd, context, call);
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
      context.vendor->describe_device(call.vendor);
      return query_device(*context.adapter, call);
    case IB_USER_VERBS_CMD_QUERY_PORT:
      return query_port(*context.adapter, call);
    case IB_USER_VERBS_CMD_ALLOC_PD:
      return allocate_domain(context, call);
    case IB_USER_VERBS_CMD_DEALLOC_PD:
      return free_domain(context, call);
    case IB_USER_VERBS_CMD_REG_MR:
      return register_memory(context, call);
    case IB_USER_VERBS_CMD_DEREG_MR:
      return require(context.keys.remove(call.request<ib_uverbs_dereg_mr>().mr_handle));
    case IB_USER_VERBS_CMD_ALLOC_MW:
      return allocate_window(context, call);
    case IB_USER_VERBS_CMD_DEALLOC_MW:
      return require(context.keys.remove(call.request<ib_uverbs_dealloc_mw>().mw_handle));
    case IB_USER_VERBS_CMD_CREATE_AH:
      return create_address_handle(context, call);
    case IB_USER_VERBS_CMD_DESTROY_AH:
      return require(
          context.address_handles.erase(call.request<ib_uverbs_destroy_ah>().ah_handle) != 0);
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
      return create_channel(call);
    case IB_USER_VERBS_CMD_CREATE_CQ:
      return create_completion_queue(context, call);
    case IB_USER_VERBS_CMD_DESTROY_CQ:
      return destroy_completion_queue(context, call);
    case IB_USER_VERBS_CMD_CREATE_SRQ:
      return create_shared_queue(context, call);
    case IB_USER_VERBS_CMD_MODIFY_SRQ:
      return modify_shared_queue(context, call);
    case IB_USER_VERBS_CMD_QUERY_SRQ:
      return call.reply(bytes_of(
          object_of(context.shared_queues, call.request<ib_uverbs_query_srq>().srq_handle).sizes));
    case IB_USER_VERBS_CMD_DESTROY_SRQ:
      return destroy_shared_queue(context, call);
    case IB_USER_VERBS_CMD_CREATE_QP:
      return create_queue_pair(context, call);
    case IB_USER_VERBS_CMD_MODIFY_QP:
      return modify_queue_pair(context, call);
    case IB_USER_VERBS_CMD_QUERY_QP:
      return call.reply(bytes_of(
          describe(object_of(context.queue_pairs, call.request<ib_uverbs_query_qp>().qp_handle))));
    case IB_USER_VERBS_CMD_DESTROY_QP:
      return destroy_queue_pair(context, call);
    default:
      throw Refusal{EOPNOTSUPP};
  }
}

void Uverbs::open_context(int fd, Context& context, Call& call) {
  constexpr std::uint32_t completion_vectors = 4;
  call.request<ib_uverbs_get_context>();
  auto vendor = context.adapter->model->make_vendor(fd);
  vendor->open(call.vendor);
  const std::uint32_t answer[] = {static_cast<std::uint32_t>(context.async.open()),
                                  completion_vectors};
  context.vendor = std::move(vendor);
  call.reply(bytes_of(answer));
}

void Uverbs::allocate_domain(Context& context, Call& call) {
  context.domains.insert(++last_handle_);
  context.vendor->allocate_domain(last_handle_, call.vendor);
  call.reply(bytes_of(last_handle_));
}

void Uverbs::register_memory(Context& context, Call& call) {
  const auto command = call.request<ib_uverbs_reg_mr>();
  const auto has = [given = command.access_flags](unsigned rights) {
    return (given & rights) != 0;
  };
  require(context.domains.contains(command.pd_handle) && command.length != 0);
  require(command.start % page_size == command.hca_va % page_size);
  require(has(IBV_ACCESS_LOCAL_WRITE) || !has(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
  require(!has(IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
  require(can_pin(command.start, command.length, has(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)),
          EFAULT);
  const std::uint32_t key = context.keys.add_region(++last_key_index_, command,
                                                    context.vendor->registers_ring(call.vendor));
  call.reply(bytes_of(std::array{last_key_index_, key, key}));
}

void Uverbs::allocate_window(Context& context, Call& call) {
  const auto command = call.request<ib_uverbs_alloc_mw>();
  require(context.domains.contains(command.pd_handle));
  require(command.mw_type == IBV_MW_TYPE_2, EOPNOTSUPP);
  const std::uint32_t key = context.keys.add_window(++last_key_index_, command.pd_handle);
  call.reply(bytes_of(std::array{last_key_index_, key}));
}

// The vendor's answer would be the peer's MAC address. The model finds a peer by its GID instead.
void Uverbs::create_address_handle(Context& context, Call& call) {
  const auto command = call.request<ib_uverbs_create_ah>();
  require(context.domains.contains(command.pd_handle) && command.attr.port_num == 1);
  context.address_handles[++last_handle_] = command.pd_handle;
  call.reply(bytes_of(last_handle_));
}

void Uverbs::create_channel(Call& call) {
  auto channel = std::make_shared<CompletionChannel>();
  const int fd = channel->open();
  channels_[fd] = std::move(channel);
  call.reply(bytes_of(fd));
}

void Uverbs::create_completion_queue(Context& context, Call& call) {
  const auto command = call.request<ib_uverbs_create_cq>();
  require(command.cqe <= context.adapter->model->max_completions);
  CompletionQueue queue;
  queue.user_handle = command.user_handle;
  if (command.comp_channel >= 0) queue.channel = object_of(channels_, command.comp_channel);
  queue.ignores_overrun = (call.extended_request<ib_uverbs_ex_create_cq>().flags &
                           IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) != 0;
  queue.ring = context.vendor->create_completions(command, ++last_handle_, call.vendor);
  context.completion_queues.emplace(last_handle_, std::move(queue));
  call.reply(bytes_of(std::array{last_handle_, command.cqe}));
}

void Uverbs::create_shared_queue(Context& context, Call& call) {
  const auto command = call.request<ib_uverbs_create_srq>();
  const Model& model = *context.adapter->model;
  require(context.domains.contains(command.pd_handle));
  require(command.max_wr <= model.max_shared_receives && command.max_sge <= model.max_sge);
  SharedQueue queue;
  queue.user_handle = command.user_handle;
  queue.domain = command.pd_handle;
  queue.sizes = {command.max_wr, command.max_sge, 0, 0};
  queue.ring = context.vendor->create_shared_receives(command, ++last_handle_, call.vendor);
  context.shared_queues.emplace(last_handle_, std::move(queue));
  call.reply(bytes_of(std::array{last_handle_, command.max_wr, command.max_sge, last_handle_}));
}

// A datagram queue pair can be made, since UCX makes one to reserve a number. It cannot send.
void Uverbs::create_queue_pair(Context& context, Call& call) {
  const auto command = call.request<ib_uverbs_create_qp>();
  const bool of_vendor = command.qp_type == IBV_QPT_DRIVER;
  require(command.qp_type == IBV_QPT_RC || command.qp_type == IBV_QPT_UD || of_vendor, EOPNOTSUPP);
  require(context.domains.contains(command.pd_handle));
  require(std::max(command.max_send_sge, command.max_recv_sge) <= context.adapter->model->max_sge);
  QueuePair made;
  made.user_handle = command.user_handle;
  made.context = &context;
  made.number = free_queue_pair_number();
  made.type = static_cast<ibv_qp_type>(command.qp_type);
  made.domain = command.pd_handle;
  made.sizes = {command.max_send_wr, command.max_recv_wr, command.max_send_sge,
                command.max_recv_sge, command.max_inline_data};
  made.signals_all = command.sq_sig_all != 0;
  made.send_completions = &object_of(context.completion_queues, command.send_cq_handle);
  made.receive_completions = &object_of(context.completion_queues, command.recv_cq_handle);
  if (command.is_srq != 0) made.shared = &object_of(context.shared_queues, command.srq_handle);
  made.rings = context.vendor->create_queue_pair(command, made.number,
                                                 *made.receive_completions->ring, call.vendor);
  require(of_vendor == (made.dc_role() != DcRole::none), EOPNOTSUPP);
  const bool dc_target = made.dc_role() == DcRole::target;
  require(!dc_target || made.shared != nullptr);
  // A DC target learns its number only when it goes to RTR.
  call.reply(bytes_of(std::array{made.number, dc_target ? 0 : made.number, command.max_send_wr,
                                 command.max_recv_wr, command.max_send_sge, command.max_recv_sge,
                                 command.max_inline_data, 0U}));
  const std::uint32_t number = made.number;
  context.queue_pairs.emplace(number, std::move(made));
}

void Uverbs::modify_queue_pair(Context& context, Call& call) {
  const auto command = call.request<ib_uverbs_modify_qp>();
  QueuePair& queue_pair = object_of(context.queue_pairs, command.qp_handle);
  const ibv_qp_attr next = modified_attributes(queue_pair, command);
  if (next.qp_state == IBV_QPS_ERR) completer_.enter_error(queue_pair);
  if (next.qp_state == IBV_QPS_RESET) {
    queue_pair.rings->restart();
    queue_pair.pending.clear();
    queue_pair.attempt = {};
    queue_pair.has_received = false;
  }
  queue_pair.attributes = next;
  queue_pair.rings->modify(call.vendor);
  if (call.is_extended()) call.reply();
}

std::uint32_t Uverbs::free_queue_pair_number() {
  for (std::uint32_t tried = 0; tried < max_queue_pairs; ++tried) {
    const std::uint32_t number = process_ * max_queue_pairs + queue_pairs_made_++ % max_queue_pairs;
    if (find_queue_pair(contexts_, number) == nullptr) return number;
  }
  throw Refusal{ENOMEM};
}

}  // namespace rig
