// How a node is put together: each part, and what it is handed.
#pragma once

#include "lnet/discovery/gateway_checks.hpp"
#include "lnet/initiator/answer_wait.hpp"
#include "lnet/initiator/responses.hpp"
#include "lnet/initiator/straight_sender.hpp"
#include "lnet/router/router.hpp"
#include "lnet/target/requests.hpp"
#include "lnet/target/straight_receiver.hpp"

namespace ulnet::core {

// The parts that all workers share. Some are handed a part that is built after them, and do not use
// it while they are built.
struct SharedParts {
  SharedParts(Runtime& runtime, WorkerAccess& workers) : runtime(runtime), workers(workers) {}

  Runtime& runtime;
  WorkerAccess& workers;
  const std::shared_ptr<Memory> memory = std::make_shared<Memory>();
  Portals portals{runtime.options.workers};
  Network network{runtime};
  Pinger pinger{network, workers};
  TableSweeper sweeper{network, workers};
  Announcer announcer{network, portals, discovery};
  Membership membership{network, discovery, sweeper};
  Discovery discovery{network, pinger, membership, announcer, recovery, gateway_checks};
  Recovery recovery{network, pinger, workers, discovery, announcer, gateway_checks};
  GatewayChecks gateway_checks{network, pinger, discovery, recovery};
  RouteTrials route_trials{network, pinger};
  PutLedger ledger;
  AnswerWatch answer_watch;

  PerWorker<Transmitter> transmitters{};
  PerWorker<LinkMonitor> monitors{};
  PerWorker<Recall> recalls{};
  PerWorker<Operations> operations{};
  PerWorker<CopyGuard> guards{};
};

// The parts of one worker, from the lowest layer up.
struct WorkerParts {
  WorkerParts(SharedParts& node, Loop& loop, Ports::Owner& owner,
              std::function<void()> adopt_network)
      : node(node),
        loop(loop),
        copy(node.network, std::move(adopt_network)),
        ports(loop, node.network, copy, owner) {}

  SharedParts& node;
  Loop& loop;
  NetworkCopy copy;
  PeerViews views{loop, node.network, node.membership, node.discovery, node.sweeper};
  PathChooser chooser{loop, node.network, views};

  Ports ports;
  FaultInjector faults{loop};
  Intake intake{loop, node.network, copy, node.recovery};
  Transmitter transmitter{loop,  node.network, copy,   node.recovery,
                          ports, faults,       intake, node.transmitters};
  Responder responder{loop, views, chooser, intake, transmitter};
  LinkMonitor monitor{loop, copy, views, chooser, ports, responder, node.monitors};
  Recall recall{loop, ports, faults, intake, transmitter, monitor, node.recalls};

  Operations operations{loop, copy, *node.memory, transmitter, recall, attempts, node.operations};
  Attempts attempts{loop,          node.network,      copy,       node.discovery,
                    node.recovery, node.route_trials, views,      chooser,
                    transmitter,   operations,        answer_wait};
  AnswerWait answer_wait{loop, node.network, node.route_trials, chooser, monitor, attempts};
  Responses responses{loop,      node.network, node.route_trials, intake,
                      responder, operations,   attempts};
  StraightSender straight_sender{
      loop, copy, *node.memory, views, chooser, ports, intake.drop_log, transmitter, operations};

  CopyGuard guard{loop, copy, node.portals, node.ledger, intake, monitor, node.guards};
  Requests requests{loop,  node.network, node.portals, node.announcer, node.discovery,
                    views, intake,       responder,    monitor,        guard};
  StraightReceiver straight_receiver{loop, node.portals, node.ledger, intake, transmitter, guard};

  Router router{loop,    *node.memory, node.answer_watch, node.pinger, views,
                chooser, intake,       transmitter,       responder,   monitor};

  EventQueue arrivals;  // Of the messages that came by the straight path.
};

}  // namespace ulnet::core
