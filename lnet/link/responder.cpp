#include "lnet/link/responder.hpp"

namespace ulnet::core {

void Responder::respond(Message& request, MessageType type) {
  wire::Header& header = request.header;
  const bool reply = type == MessageType::reply;
  std::swap(header.source, header.destination);
  // A router's refusal or report speaks for the process that the request named.
  const bool speaks_for_another =
      request.forward_to != nullptr ||
      (request.role == Role::answered && header.source.nid != request.arrival->link.local.nid &&
       (header.source.pid & user_pid_flag) != 0);
  if (!speaks_for_another) header.source.pid = lustre_pid;
  request.stands_in = false;
  header.type = type;
  header.payload_bytes = reply ? request.incoming().size() : 0;
  header.length_bytes = reply                            ? 0
                        : request.role == Role::answered ? request.answer
                                                         : request.incoming().size();
  request.outgoing() = reply ? request.incoming() : lnd::Payload{};
  // The event of a GET must wait until its REPLY has left, so that is never only copied.
  if (!reply && request.home == loop_.index &&
      transmitter_.send_copy_of(request, *request.arrival)) {
    return intake_.recycle(request);
  }
  transmitter_.send_by(request, request.arrival->link);
}

bool Responder::may_refuse(const Message& request) const {
  const wire::Header& header = request.header;
  const Link& link = request.arrival->link;
  // A router takes it for a protocol error if it is to pass a message on within one net.
  const bool has_way_back =
      header.source.nid == link.next_hop.nid || header.source.nid.net() != link.local.nid.net();
  return is_request(header.type) && wire::is_from_ulnet(header.handle) && has_way_back &&
         intake_.has_room_for_more(*request.arrival);
}

void Responder::refuse(Message& request, wire::Refusal refusal) {
  request.answer_only(refusal);
  request.resends = 0;
  request.outcome.status = Errc::ok;
  loop_.enqueue(request, Stage::received);
}

void Responder::notify_sender(const wire::Header& request, WorkerLink& arrival,
                              wire::Refusal refusal, Duration time) {
  Message* notice = intake_.has_room_for_more(arrival) ? intake_.admit(request, arrival) : nullptr;
  if (notice == nullptr) return;
  wire::set_time_in_refusal(notice->header, time);
  refuse(*notice, refusal);
}

bool Responder::resends(Message& response) {
  const wire::Header& header = response.header;
  const bool routed = header.destination.nid != response.next_hop.nid;
  if (routed && response.outcome.never_left && is_path_failure(response.outcome) &&
      transmitter_.may_resend(response)) {
    PeerView* view = views_.view(header.destination);
    const PathNeeds needs{&response.arrival->link.local, Reach::same_nid, true,
                          response.outgoing().on_device()};
    const Choice choice =
        view != nullptr && view->ni != nullptr ? chooser_.choose(*view, needs) : Choice{};
    // Only a gateway's links outlast every message.
    if (choice.is_sound() && choice.link->next_hop.nid != *choice.destination) {
      transmitter_.count_resend(response);
      transmitter_.send_by(response, *choice.link);
      return true;
    }
  }
  if (response.outcome.status != Errc::cancelled) {
    intake_.drop_log.add(header, DropCause::response_failed, loop_.now());
  }
  return false;
}

}  // namespace ulnet::core
