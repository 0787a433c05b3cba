#include "tests/rig/kernel/ucma.hpp"

namespace rig {
namespace {

using IdState = ConnectionId::State;

Endpoint to_endpoint(const sockaddr_in6& storage) {
  const auto address = load<sockaddr_in>(bytes_of(storage));
  require(address.sin_family == AF_INET || address.sin_family == AF_UNSPEC, EAFNOSUPPORT);
  return {ntohl(address.sin_addr.s_addr), ntohs(address.sin_port)};
}

sockaddr_in6 to_storage(Endpoint endpoint) {
  return load<sockaddr_in6>(
      bytes_of(sockaddr_in{AF_INET, htons(endpoint.port), {htonl(endpoint.address)}, {}}));
}

// Different for each id, so that a queue pair that is given the wrong one hears nothing.
std::uint32_t first_psn(const ConnectionId& id) { return id.handle * 0x9e37'79b1U >> 8; }

}  // namespace

void Ucma::run(int channel, std::span<const std::byte> bytes) {
  require(bytes.size() >= sizeof(rdma_ucm_cmd_hdr));
  const auto header = load<rdma_ucm_cmd_hdr>(bytes);
  const auto body = bytes.subspan(sizeof header);
  const auto reply = [&](std::uint64_t response, const auto& answer) {
    std::memcpy(memory_at(response), &answer, std::min<std::size_t>(sizeof answer, header.out));
  };
  switch (header.cmd) {
    case RDMA_USER_CM_CMD_CREATE_ID: {
      const auto command = load<rdma_ucm_create_id>(body);
      require(command.ps == RDMA_PS_TCP, EPROTONOSUPPORT);
      ConnectionId& id = ids_.add(channel);
      id.user_handle = command.uid;
      return reply(command.response, id.handle);
    }
    case RDMA_USER_CM_CMD_DESTROY_ID: {
      const auto command = load<rdma_ucm_destroy_id>(body);
      reply(command.response, ids_.at(command.id).events_read);
      return destroy(command.id);
    }
    case RDMA_USER_CM_CMD_MIGRATE_ID: {
      const auto command = load<rdma_ucm_migrate_id>(body);
      ids_.migrate(ids_.at(command.id), channel);
      return reply(command.response, ids_.at(command.id).events_read);
    }
    case RDMA_USER_CM_CMD_BIND_IP: {
      const auto command = load<rdma_ucm_bind_ip>(body);
      return bind(live_id(command.id), to_endpoint(command.addr));
    }
    case RDMA_USER_CM_CMD_RESOLVE_IP:
      return resolve_address(load<rdma_ucm_resolve_ip>(body));
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE: {
      ConnectionId& id = live_id(load<rdma_ucm_resolve_route>(body).id);
      require(id.state == IdState::address_resolved);
      id.state = IdState::route_resolved;
      return handshake_.report(id, CmEvent::route_resolved);
    }
    case RDMA_USER_CM_CMD_QUERY_ROUTE: {
      const auto command = load<rdma_ucm_query>(body);
      return reply(command.response, route_of(live_id(command.id)));
    }
    case RDMA_USER_CM_CMD_LISTEN: {
      ConnectionId& id = live_id(load<rdma_ucm_listen>(body).id);
      if (id.state == IdState::idle) bind(id, {});
      require(id.state == IdState::bound);
      ids_.listen(id);
      id.state = IdState::listening;
      return;
    }
    case RDMA_USER_CM_CMD_CONNECT: {
      const auto command = load<rdma_ucm_connect>(body);
      ConnectionId& id = live_id(command.id);
      return handshake_.connect(id, {command.conn_param, command.ece, first_psn(id)});
    }
    case RDMA_USER_CM_CMD_ACCEPT:
      return accept(load<rdma_ucm_accept>(body));
    case RDMA_USER_CM_CMD_REJECT: {
      const auto command = load<rdma_ucm_reject>(body);
      return handshake_.reject(live_id(command.id), command);
    }
    case RDMA_USER_CM_CMD_DISCONNECT:
      return handshake_.disconnect(live_id(load<rdma_ucm_disconnect>(body).id));
    case RDMA_USER_CM_CMD_NOTIFY:
      return handshake_.notify(live_id(load<rdma_ucm_notify>(body).id));
    case RDMA_USER_CM_CMD_INIT_QP_ATTR: {
      const auto command = load<rdma_ucm_init_qp_attr>(body);
      return reply(command.response, attributes_for(live_id(command.id), command.qp_state));
    }
    case RDMA_USER_CM_CMD_GET_EVENT:
      return reply(load<rdma_ucm_get_event>(body).response, ids_.take_event(channel));
    case RDMA_USER_CM_CMD_SET_OPTION:
      return set_option(load<rdma_ucm_set_option>(body));
    default:
      throw Refusal{ENOSYS};
  }
}

void Ucma::close_channel(int channel) {
  std::vector<std::uint32_t> left;
  for (const auto& [handle, id] : ids_.all()) {
    if (id.channel == channel) left.push_back(handle);
  }
  for (const std::uint32_t handle : left) {
    if (ids_.all().contains(handle)) destroy(handle);
  }
  ids_.close_channel(channel);
}

void Ucma::remove_device(const Adapter& adapter) {
  for (auto& [handle, id] : ids_.all()) {
    if (id.adapter != &adapter || id.lost_device) continue;
    handshake_.abandon(id);
    handshake_.report(id, CmEvent::device_removal);
    id.lost_device = true;
    id.local = {};
  }
}

ConnectionId& Ucma::live_id(std::uint32_t handle) {
  ConnectionId& id = ids_.at(handle);
  require(!id.lost_device, ENXIO);
  return id;
}

void Ucma::destroy(std::uint32_t handle) {
  handshake_.abandon(ids_.at(handle));
  for (const std::uint32_t request : ids_.remove(handle)) destroy(request);
}

void Ucma::bind(ConnectionId& id, Endpoint wanted) {
  require(id.state == IdState::idle);
  Adapter* adapter = find_adapter(adapters_, wanted.address);
  require(adapter != nullptr || wanted.address == 0, EADDRNOTAVAIL);
  ids_.bind(id, wanted);
  id.adapter = adapter;
  id.state = IdState::bound;
}

// With no source address, a connection starts from the device that it goes to.
void Ucma::resolve_address(const rdma_ucm_resolve_ip& command) {
  ConnectionId& id = live_id(command.id);
  if (id.state == IdState::idle) bind(id, to_endpoint(command.src_addr));
  require(id.state == IdState::bound);
  const Endpoint remote = to_endpoint(command.dst_addr);
  Adapter* target = find_adapter(adapters_, remote.address);
  Adapter* source = id.adapter != nullptr ? id.adapter : target;
  if (target == nullptr || !target->has_link() || !source->has_link() ||
      source->model->ethernet != target->model->ethernet) {
    return handshake_.report(id, CmEvent::address_error, -EHOSTUNREACH);
  }
  if (id.adapter == nullptr) id.local.address = remote.address;
  id.adapter = source;
  id.remote = remote;
  id.state = IdState::address_resolved;
  handshake_.report(id, CmEvent::address_resolved);
}

// An accept without parameters is the caller's last word.
void Ucma::accept(const rdma_ucm_accept& command) {
  ConnectionId& id = live_id(command.id);
  if (command.conn_param.valid == 0) return handshake_.establish(id);
  handshake_.accept(id, {command.conn_param, command.ece, first_psn(id)});
  id.user_handle = command.uid;
}

void Ucma::set_option(const rdma_ucm_set_option& command) {
  ConnectionId& id = live_id(command.id);
  require(command.level == RDMA_OPTION_ID, ENOSYS);
  const bool is_byte =
      command.optname == RDMA_OPTION_ID_TOS || command.optname == RDMA_OPTION_ID_ACK_TIMEOUT;
  require(command.optlen == (is_byte ? 1 : sizeof(int)));
  const std::span value{memory_at(command.optval), command.optlen};
  if (command.optname == RDMA_OPTION_ID_TOS) {
    // The class is part of the route, so a later one changes nothing.
    if (id.state < IdState::route_resolved) id.traffic_class = load<std::uint8_t>(value);
  } else if (command.optname == RDMA_OPTION_ID_ACK_TIMEOUT) {
    id.ack_timeout = load<std::uint8_t>(value);
  } else if (command.optname == RDMA_OPTION_ID_REUSEADDR) {
    id.shares_port = load<int>(value) != 0;
  } else {
    require(command.optname == RDMA_OPTION_ID_AFONLY, ENOSYS);
  }
}

rdma_ucm_query_route_resp Ucma::route_of(const ConnectionId& id) const {
  rdma_ucm_query_route_resp route{};
  route.src_addr = to_storage(id.local);
  route.ibdev_index = UINT32_MAX;  // With no index, librdmacm finds the device by its GUID.
  if (id.adapter == nullptr) return route;
  route.node_guid = htobe64(id.adapter->guid());
  route.port_num = 1;
  ib_user_path_rec& path = route.ib_route[0];
  std::ranges::copy(id.adapter->gid(), path.sgid);
  path.pkey = 0xffff;
  if (id.remote.address == 0) return route;
  const Adapter& target = adapters_.at((id.remote.address - Adapter::first_network) >> 8);
  route.dst_addr = to_storage(id.remote);
  std::ranges::copy(target.gid(), path.dgid);
  if (id.state < IdState::route_resolved) return route;
  route.num_paths = path.numb_path = path.reversible = 1;
  path.slid = htobe16(id.adapter->lid());
  path.dlid = htobe16(target.lid());
  path.mtu = IBV_MTU_4096;
  path.hop_limit = target.model->ethernet ? 64 : 0;
  path.traffic_class = id.traffic_class;
  return route;
}

ib_uverbs_qp_attr Ucma::attributes_for(const ConnectionId& id, std::uint32_t state) const {
  require(id.adapter != nullptr);
  ib_uverbs_qp_attr answer{};
  answer.qp_state = state;
  if (state == IBV_QPS_INIT) {
    answer.qp_attr_mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    answer.port_num = 1;
    // As in Linux, a peer gets no rights before there is one.
    if (id.theirs) answer.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (id.theirs && id.theirs->parameters.initiator_depth != 0) {
      answer.qp_access_flags |= IBV_ACCESS_REMOTE_READ;
    }
    return answer;
  }
  require(id.theirs && id.state <= IdState::connected);
  const rdma_ucm_conn_param& theirs = id.theirs->parameters;
  if (state == IBV_QPS_RTR) {
    const ib_user_path_rec path = route_of(id).ib_route[0];
    answer.qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                          IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    std::ranges::copy(path.dgid, answer.ah_attr.grh.dgid);
    answer.ah_attr.grh.hop_limit = path.hop_limit;
    answer.ah_attr.grh.traffic_class = path.traffic_class;
    answer.ah_attr.dlid = be16toh(path.dlid);
    answer.ah_attr.is_global = id.adapter->model->ethernet;
    answer.ah_attr.port_num = 1;
    answer.path_mtu = path.mtu;
    answer.dest_qp_num = theirs.qp_num;
    answer.rq_psn = id.theirs->psn;
    answer.max_dest_rd_atomic = theirs.initiator_depth;
    return answer;
  }
  require(state == IBV_QPS_RTS);
  answer.qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                        IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  answer.sq_psn = first_psn(id);
  answer.timeout = id.ack_timeout;
  const Offer& request = id.is_caller ? *id.own : *id.theirs;
  answer.retry_cnt = std::min<std::uint8_t>(request.parameters.retry_count, 7);
  answer.rnr_retry = std::min<std::uint8_t>(theirs.rnr_retry_count, 7);
  answer.max_rd_atomic = theirs.responder_resources;
  return answer;
}

}  // namespace rig
