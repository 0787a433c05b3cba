// libfabric's verbs provider: a connected endpoint, its thinnest, or tagged messages through RxM.
// Both inject what they can, so that the send has no completion.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "end.hpp"

namespace rdma_peers {
namespace {

using FabricName = std::array<std::byte, 128>;

[[noreturn, gnu::noinline]] void fail_fabric(ssize_t result, const char* call) {
  throw std::runtime_error{std::string{call} + ": " + fi_strerror(static_cast<int>(-result))};
}

void check_fabric(ssize_t result, const char* call) {
  if (result < 0) fail_fabric(result, call);
}

FabricName name_of(fid& object) {
  FabricName name{};
  std::size_t size = name.size();
  check_fabric(fi_getname(&object, name.data(), &size), "fi_getname");
  return name;
}

// An end's objects on one device. All its endpoints share one completion queue.
class Rail {
 public:
  Rail(End& end, const Port& port, bool tagged) : end_(end), tagged_(tagged) {
    fi_info* hints = fi_allocinfo();
    hints->caps = tagged ? FI_TAGGED : FI_MSG;
    hints->mode = FI_RX_CQ_DATA;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = tagged ? FI_EP_RDM : FI_EP_MSG;
    hints->fabric_attr->prov_name = strdup(tagged ? "verbs;ofi_rxm" : "verbs");
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    check_fabric(fi_getinfo(FI_VERSION(1, 17), port.address.c_str(), "0", FI_SOURCE, hints, &info_),
                 "fi_getinfo");
    inject_bytes_ = info_->tx_attr->inject_size;
    check_fabric(fi_fabric(info_->fabric_attr, &fabric_, nullptr), "fi_fabric");
    check_fabric(fi_domain(fabric_, info_, &domain_, nullptr), "fi_domain");
    fi_cq_attr queue{};
    queue.size = 16384;
    queue.format = FI_CQ_FORMAT_CONTEXT;
    check_fabric(fi_cq_open(domain_, &queue, &queue_, nullptr), "fi_cq_open");
    fid_mr* region = nullptr;
    check_fabric(fi_mr_reg(domain_, end.outgoing.data(), 2 * end.outgoing.size(), FI_SEND | FI_RECV,
                           0, 0, 0, &region, nullptr),
                 "fi_mr_reg");
    key_ = fi_mr_desc(region);
    if (tagged) {
      fi_av_attr table{};
      check_fabric(fi_av_open(domain_, &table, &addresses_, nullptr), "fi_av_open");
      only_endpoint_ = open_endpoint(info_, addresses_->fid);
      return;
    }
    fi_eq_attr events{};
    events.wait_obj = FI_WAIT_UNSPEC;
    check_fabric(fi_eq_open(fabric_, &events, &events_, nullptr), "fi_eq_open");
  }

  void connect(Rail& server) {
    if (tagged_) {
      learn_address(server);
      server.learn_address(*this);
      return;
    }
    fid_pep* listener = nullptr;
    check_fabric(fi_passive_ep(server.fabric_, server.info_, &listener, nullptr), "fi_passive_ep");
    check_fabric(fi_pep_bind(listener, &server.events_->fid, 0), "fi_pep_bind");
    check_fabric(fi_listen(listener), "fi_listen");
    const FabricName name = name_of(listener->fid);
    fi_info* info = fi_dupinfo(info_);
    info->dest_addrlen = info->src_addrlen;
    info->dest_addr = std::memcpy(std::malloc(name.size()), name.data(), name.size());
    peers_.push_back({open_endpoint(info, events_->fid)});
    check_fabric(fi_connect(peers_.back().endpoint, name.data(), nullptr, 0), "fi_connect");
    // The handshake moves only while both sides read their events.
    for (int tries = 10000; connected_ < peers_.size() || server.connected_ == 0; --tries) {
      if (tries == 0) throw std::runtime_error{"libfabric did not connect"};
      take_event();
      server.take_event();
    }
  }

  // Returns false if there is no room.
  bool send(std::size_t peer, std::size_t size) {
    const auto [endpoint, address] = peers_[peer];
    const void* data = end_.outgoing.data();
    ssize_t result = 0;
    if (size <= inject_bytes_) {
      result = tagged_ ? fi_tinject(endpoint, data, size, address, 0)
                       : fi_inject(endpoint, data, size, 0);
    } else {
      result = tagged_ ? fi_tsend(endpoint, data, size, key_, address, 0, this)
                       : fi_send(endpoint, data, size, key_, 0, this);
    }
    if (result == -FI_EAGAIN) return false;
    check_fabric(result, "a send");
    return true;
  }

  // The context of a send is this rail, and that of a receive is its endpoint.
  bool poll() {
    std::array<fi_cq_entry, burst> entries;
    const ssize_t count = fi_cq_read(queue_, entries.data(), entries.size());
    if (count == -FI_EAGAIN) return false;
    check_fabric(count, "fi_cq_read");
    for (const fi_cq_entry& entry : std::span{entries}.first(count)) {
      if (entry.op_context == this) continue;
      ++end_.received;
      post_receive(static_cast<fid_ep*>(entry.op_context));
    }
    return true;
  }

 private:
  struct Peer {
    fid_ep* endpoint;
    fi_addr_t address = 0;
  };

  void learn_address(const Rail& other) {
    Peer& peer = peers_.emplace_back(Peer{only_endpoint_});
    check_fabric(fi_av_insert(addresses_, name_of(other.only_endpoint_->fid).data(), 1,
                              &peer.address, 0, nullptr),
                 "fi_av_insert");
  }

  void take_event() {
    fi_eq_cm_entry entry{};
    std::uint32_t event = 0;
    const ssize_t result = fi_eq_sread(events_, &event, &entry, sizeof entry, 1, 0);
    if (result == -FI_EAGAIN || result == -FI_ETIMEDOUT) return;
    check_fabric(result, "fi_eq_sread");
    if (event == FI_CONNECTED) ++connected_;
    if (event != FI_CONNREQ) return;
    peers_.push_back({open_endpoint(entry.info, events_->fid)});
    check_fabric(fi_accept(peers_.back().endpoint, nullptr, 0), "fi_accept");
  }

  fid_ep* open_endpoint(fi_info* info, fid& events_or_addresses) {
    fid_ep* endpoint = nullptr;
    check_fabric(fi_endpoint(domain_, info, &endpoint, nullptr), "fi_endpoint");
    check_fabric(fi_ep_bind(endpoint, &events_or_addresses, 0), "fi_ep_bind");
    check_fabric(fi_ep_bind(endpoint, &queue_->fid, FI_SEND | FI_RECV), "fi_ep_bind");
    check_fabric(fi_enable(endpoint), "fi_enable");
    for (std::size_t left = 2 * burst; left != 0; --left) post_receive(endpoint);
    return endpoint;
  }

  void post_receive(fid_ep* endpoint) {
    const std::span room = end_.incoming;
    check_fabric(
        tagged_ ? fi_trecv(endpoint, room.data(), room.size(), key_, FI_ADDR_UNSPEC, 0, 0, endpoint)
                : fi_recv(endpoint, room.data(), room.size(), key_, 0, endpoint),
        "fi_recv");
  }

  End& end_;
  const bool tagged_;
  std::size_t inject_bytes_ = 0;
  std::size_t connected_ = 0;
  fi_info* info_ = nullptr;
  fid_fabric* fabric_ = nullptr;
  fid_domain* domain_ = nullptr;
  fid_eq* events_ = nullptr;
  fid_av* addresses_ = nullptr;
  fid_cq* queue_ = nullptr;
  fid_ep* only_endpoint_ = nullptr;
  void* key_ = nullptr;
  std::vector<Peer> peers_;
};

// The provider knows nothing of rails, so this takes them in turn and polls them all.
class FabricEnd final : public End {
 public:
  FabricEnd(const Ports& ports, bool tagged, std::size_t max_bytes) : memory_(2 * max_bytes) {
    outgoing = std::span{memory_}.first(max_bytes);
    incoming = std::span{memory_}.last(max_bytes);
    rails_.reserve(ports.size());
    for (const Port& port : ports) rails_.emplace_back(*this, port, tagged);
    next_ = rails_.begin();
  }

  void connect(FabricEnd& server) {
    for (std::size_t rail = 0; rail < rails_.size(); ++rail) {
      rails_[rail].connect(server.rails_[rail]);
    }
  }

  std::size_t send(std::size_t peer, std::size_t size_bytes, std::size_t messages) override {
    std::size_t sent = 0;
    while (sent < messages && next_->send(peer, size_bytes)) ++sent;
    if (sent != 0 && ++next_ == rails_.end()) next_ = rails_.begin();
    return sent;
  }

  bool poll() override {
    bool worked = false;
    for (Rail& rail : rails_) worked |= rail.poll();
    return worked;
  }

 private:
  std::vector<std::byte> memory_;
  std::vector<Rail> rails_;
  std::vector<Rail>::iterator next_;
};

}  // namespace

Ends open_fabric(const Layout& layout, bool tagged) {
  auto hub = std::make_unique<FabricEnd>(layout.ends[0], tagged, layout.max_message_bytes);
  Ends ends(1);
  for (std::size_t index = 1; index < layout.ends.size(); ++index) {
    auto peer = std::make_unique<FabricEnd>(layout.ends[1], tagged, layout.max_message_bytes);
    hub->connect(*peer);
    ends.push_back(std::move(peer));
  }
  ends[0] = std::move(hub);
  return ends;
}

std::string fabric_version() {
  return std::to_string(FI_MAJOR(fi_version())) + "." + std::to_string(FI_MINOR(fi_version()));
}

}  // namespace rdma_peers
