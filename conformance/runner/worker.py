"""A process of a group: a worker that executes cases, a server, or a short-lived client."""

from __future__ import annotations

import contextlib
import gc
import itertools
import json
import os

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.message import Message
from distcheck.adapters.probe import protocol
from distcheck.adapters.tf import tasks
from distcheck.adapters.tf.live import Live, bring_up, find_rank, import_tf
from distcheck.conformance.processes.channel import Channel
from distcheck.conformance.processes.messages import Rank
from distcheck.conformance.processes.network import own_address
from distcheck.conformance.processes.sandbox.entering import allow_connections
from distcheck.conformance.runner import messages, worker_debugger
from distcheck.conformance.runner.execution import RealCluster, execute
from distcheck.conformance.runner.messages import BringUp, Ready, RunCase
from distcheck.conformance.suite import catalogue

CLIENT = ("client", 0)


def preload_reference() -> None:
    """Imports what every worker needs, so that those forked from this process have it."""
    catalogue.built_in()
    import_tf(real=False)


def preload_tensorflow() -> None:
    catalogue.built_in()
    with contextlib.suppress(CannotRun):  # The worker will try again, and report it.
        import_tf(real=True)


def serve(channel: Channel) -> None:
    job = channel.receive(Message)
    if isinstance(job, messages.FindRank):
        rank = Rank(index=find_rank(job.subject), address=own_address(channel.socket))
        job = channel.ask(rank, BringUp)
    assert isinstance(job, BringUp)
    _describe_cluster(job)
    if job.task in job.subject.servers():
        _be_a_server(job, channel)
    elif job.task == CLIENT:
        _be_a_client(channel)
    elif job.probe:
        _be_a_side(job, job.probe, channel)
    else:
        live = _bring_up_for_cases(job, channel)
        _run_cases(job, live, channel.ask(Ready(description=live.description), RunCase), channel)


def _describe_cluster(job: BringUp) -> None:
    """Sets TF_CONFIG, so that no process follows one from outside to another machine."""
    os.environ.pop("TF_CONFIG", None)
    if job.cluster:
        task = dict(zip(("type", "index"), job.task, strict=True))
        os.environ["TF_CONFIG"] = json.dumps({"cluster": job.cluster, "task": task})
        addresses = [address for each in job.cluster.values() for address in each]
        allow_connections(addresses)
        hosts = {address.rpartition(":")[0] for address in addresses}
        os.environ["no_grpc_proxy"] = ",".join(hosts)  # noqa: SIM112
        # Otherwise remote eager ops are only queued, and a function can overtake an assignment.
        os.environ["TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE"] = "false"
        if "ps" in job.cluster:  # Without it, a lost worker is waited for, and not noticed.
            os.environ["GRPC_FAIL_FAST"] = "use_caller"


def _bring_up_for_cases(job: BringUp, channel: Channel) -> Live:
    worker_debugger.catch_breakpoints(channel)
    try:
        return bring_up(job.subject)
    except CannotRun as error:
        if job.subject.factory and error.__context__:
            worker_debugger.post_mortem(error.__context__, channel)
        raise
    finally:
        worker_debugger.stop_stepping()


def _run_cases(job: BringUp, live: Live, case: RunCase, channel: Channel) -> None:
    # A collection that starts while TensorFlow is building an op can stall for ever, so garbage is
    # collected only between cases: each case's own at once, and the rest now and then.
    gc.disable()
    for count in itertools.count(1):
        records = execute(live, job.subject, case, job.task[1], channel)
        worker_debugger.stop_stepping()
        gc.collect(1 if count % 200 else 2)
        case = channel.ask(messages.Records(records=records), RunCase)


def _be_a_side(job: BringUp, settings: protocol.Settings, channel: Channel) -> None:
    import_tf(real=True)
    from distcheck.adapters.probe.server import Probe  # It imports TensorFlow.

    probe = Probe(settings, job.task[1])
    live = bring_up(job.subject)
    load = channel.ask(Ready(description=live.description), protocol.LoadProgram)
    probe.serve(live.strategy, load, channel)


def _be_a_server(job: BringUp, channel: Channel) -> None:
    tf, subject = import_tf(real=True), job.subject
    try:
        _server = tasks.start_server(tf, subject.server_cpus)
    except tf.errors.OpError as error:
        raise CannotRun(f"a server of {subject.name} could not start: {error.message}") from None
    channel.ask(Ready(), Message)  # No answer comes: it serves until it is ended.


def _be_a_client(channel: Channel) -> None:
    tf = import_tf(real=True)
    tasks.connect(tf, "ps")
    call = channel.ask(Ready(), messages.CallInClient)
    value = call.function.load()(tf, RealCluster(tf, None, channel).shared, *call.args)
    channel.ask(messages.Returned(value=value), Message)
