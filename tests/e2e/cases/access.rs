//! Who may call, and where the agent listens.

use std::{
    fs, io,
    net::{SocketAddr, TcpStream},
    os::unix::fs::MetadataExt,
    thread,
    time::Duration,
};

use framewarden_proto::{
    report::{RqdReportStatusRequest, rqd_report_interface_client::RqdReportInterfaceClient},
    rqd::*,
    v1,
};
use tonic::{Code, Status};

use crate::rig::*;

crate::cases! {
    Once, Root:
        another_local_user_may_only_read_status,
        an_artist_may_read_and_kill_their_own_frames_and_no_others,
        a_configured_user_or_group_may_do_anything,
        remote_callers_must_be_a_scheduler_or_allowed,
        a_slow_caller_without_rights_is_told_why_and_then_disconnected,
        a_stalled_agent_still_tells_a_caller_without_rights_why,
        with_a_local_scheduler_only_loopback_is_open,
        the_stub_checks_its_callers,
        readers_cannot_use_up_the_agents_descriptors;
    Once, Nothing:
        state_is_private;
}

fn bobs_client(address: SocketAddr) -> Client {
    Client::over(as_user(&BOB, || TcpStream::connect(address).unwrap()))
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(answer: Result<T, Status>) {
    assert_eq!(answer.unwrap_err().code(), Code::PermissionDenied);
}

fn another_local_user_may_only_read_status(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.sleeping("sleep 600; : confidential");
    wait_until("the command to show", || {
        format!("{:?}", rig.client.status(&frame)).contains("confidential")
    });
    let bob = bobs_client(rig.agent.address);
    let id = frame.frame_id.clone();

    let listed = block_on(bob.api().list_frames(v1::ListFramesRequest::default())).unwrap();
    let mut watch =
        block_on(bob.api().watch_frames(v1::WatchFramesRequest::default())).unwrap().into_inner();
    let seen = [
        format!("{:?}", bob.status(&frame).unwrap()),
        format!("{:?}", bob.host()),
        format!("{:?}", bob.own_frame(&frame)),
        format!("{listed:?}"),
        format!("{:?}", block_on(watch.message()).unwrap()),
    ];
    for answer in seen {
        assert!(answer.contains(&id) && !answer.contains("confidential"), "{answer}");
    }

    assert_denied(bob.launch(&rig.frame("true")));
    assert_denied(bob.kill(&frame, ""));
    assert_denied(block_on(
        bob.api().kill_frame(v1::KillFrameRequest { id: id.clone(), ..Default::default() }),
    ));
    assert_denied(block_on(
        bob.rqd().get_run_frame(RqdStaticGetRunFrameRequest { frame_id: id, ..Default::default() }),
    ));
    assert_denied(block_on(bob.rqd().lock_all(RqdStaticLockAllRequest {})));
    assert_denied(block_on(bob.rqd().reboot_now(RqdStaticRebootNowRequest {})));
    assert_eq!((rig.sleepers(), rig.client.booked_cores()), (1, 100));
    let remedy = r#"allow-users = ["test-b"]"#;
    rig.agent.wait_to_say(remedy);
    assert_eq!(rig.agent.log().matches(remedy).count(), 1);
}

fn an_artist_may_read_and_kill_their_own_frames_and_no_others(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let [own, other] = [BOB, ALICE].map(|user| {
        let frame = RunFrame { user_name: user.name.into(), ..rig.frame("echo up; sleep 600") };
        rig.wait_for_output(&rig.send(frame.clone()), "up");
        frame
    });
    let bob = bobs_client(rig.agent.address);
    let read = |frame: &RunFrame| {
        let request = v1::ReadLogRequest { id: frame.frame_id.clone(), ..Default::default() };
        block_on(bob.api().read_log(request)).map(drop)
    };
    let kill = |frame: &RunFrame, cause: v1::KillCause| {
        let attempt = Some(key(frame));
        let request = v1::KillFrameRequest { attempt, cause: cause.into(), ..Default::default() };
        block_on(bob.api().kill_frame(request))
    };

    assert_denied(read(&other));
    assert_denied(kill(&other, v1::KillCause::Unspecified));
    // That would cancel a launch which has yet to come.
    assert_denied(kill(&rig.frame("true"), v1::KillCause::Unspecified));
    assert_denied(kill(&own, v1::KillCause::FrameOverboard));
    read(&own).unwrap();
    kill(&own, v1::KillCause::Unspecified).unwrap();
    assert_has(attribute(&rig.done(&own), "decided_by"), BOB.name);
    assert_eq!(rig.sleepers(), 1);
}

fn a_configured_user_or_group_may_do_anything(setup: Setup) {
    for flags in [["--allow-users", BOB.name], ["--allow-groups", LIGHTING.0]] {
        let rig = Rig::start(setup, &flags);
        bobs_client(rig.agent.address).launch(&rig.frame("true")).unwrap();
        let alice =
            Client::over(as_user(&ALICE, || TcpStream::connect(rig.agent.address).unwrap()));
        assert_denied(alice.launch(&rig.frame("true")));
    }
}

/// An agent with no `--listen`.
fn agent_on(host: &Network, site: &Site, scheduler: SocketAddr, flags: &[&str]) -> Agent {
    let mut agent = Agent::new(site, "state", scheduler, flags);
    let at = agent.flags.iter().position(|flag| flag == "--listen").unwrap();
    agent.flags.drain(at..at + 2);
    host.run(|| agent.start(site));
    agent
}

fn remote_callers_must_be_a_scheduler_or_allowed(setup: Setup) {
    let site = Site::new(setup);
    let (node, farm) =
        Network::pair(&["10.7.0.1/16"], &["10.7.0.2/16", "10.7.1.3/16", "10.7.2.4/16"]);
    let scheduler = farm.run(|| Scheduler::start("10.7.0.2:8443".parse().unwrap()));
    let agent = agent_on(&node, &site, scheduler.address, &["--allow", "10.7.1.0/24,10.7.0.1"]);
    let name = scheduler.next_status().host.unwrap().name;
    assert_eq!(name, "10.7.0.1");

    let address = SocketAddr::new(name.parse().unwrap(), 8444);
    let from = |source: &str| {
        let socket = farm.run(|| tokio::net::TcpSocket::new_v4().unwrap());
        socket.bind(SocketAddr::new(source.parse().unwrap(), 0)).unwrap();
        Client::over(block_on(async { socket.connect(address).await.unwrap().into_std().unwrap() }))
    };
    from("10.7.0.2").launch(&site.frame("true", 64)).unwrap();
    from("10.7.1.3").launch(&site.frame("true", 64)).unwrap();
    assert_denied(from("10.7.2.4").launch(&site.frame("true", 64)));
    assert_denied(from("10.7.2.4").status(&site.frame("true", 64)));
    agent.wait_to_say(r#"allow = ["10.7.1.0/24", "10.7.0.1/32", "10.7.2.4"]"#);

    // The host's own address is local even though `allow` lists it.
    let local = Client::over(node.run(|| as_user(&BOB, || TcpStream::connect(address).unwrap())));
    assert_denied(local.launch(&site.frame("true", 64)));
    assert_eq!(local.own_host().name, name);
}

/// An agent, and a network of hosts that have no rights on it.
fn agent_and_outside(site: &Site) -> (Agent, Network) {
    let (node, outside) = Network::pair(&["10.7.0.1/16"], &["10.7.0.2/16"]);
    let absent_scheduler = "10.7.0.1:8443".parse().unwrap();
    let mut agent = Agent::new(site, "state", absent_scheduler, &["--listen", "10.7.0.1:8444"]);
    agent.address = "10.7.0.1:8444".parse().unwrap();
    node.run(|| agent.start(site));
    (agent, outside)
}

fn a_slow_caller_without_rights_is_told_why_and_then_disconnected(setup: Setup) {
    let site = Site::new(setup);
    let (agent, outside) = agent_and_outside(&site);
    let connect = || outside.run(|| TcpStream::connect(agent.address).unwrap());
    let mut silent = connect();
    let slow = Client::over(connect());

    // The delay is the input: a caller on a busy host.
    thread::sleep(Duration::from_secs(3));
    assert_denied(slow.launch(&site.frame("true", 64)));

    silent.set_nonblocking(true).unwrap();
    wait_until("the silent connection to close", || io::copy(&mut silent, &mut io::sink()).is_ok());
}

fn a_stalled_agent_still_tells_a_caller_without_rights_why(setup: Setup) {
    let site = Site::new(setup);
    let (agent, outside) = agent_and_outside(&site);
    let client = Client::over(outside.run(|| TcpStream::connect(agent.address).unwrap()));
    let frame = site.frame("true", 64);
    assert_denied(client.launch(&frame));

    Process::signal_pid(agent.pid(), Signal::SIGSTOP);
    thread::scope(|scope| {
        let call = scope.spawn(|| client.launch(&frame));
        // The stall is the input: the connection's 10 s run out while the call waits.
        thread::sleep(Duration::from_secs(11));
        Process::signal_pid(agent.pid(), Signal::SIGCONT);
        assert_denied(call.join().unwrap());
    });
}

fn with_a_local_scheduler_only_loopback_is_open(setup: Setup) {
    let site = Site::new(setup);
    let (node, farm) = Network::pair(&["10.7.0.1/16"], &["10.7.0.2/16"]);
    let scheduler = node.run(|| Scheduler::start("10.7.0.1:8443".parse().unwrap()));
    let _agent = agent_on(&node, &site, scheduler.address, &[]);
    assert_eq!(scheduler.next_status().host.unwrap().name, "127.0.0.1");
    node.run(|| TcpStream::connect("127.0.0.1:8444")).unwrap();
    let refused = farm.run(|| TcpStream::connect("10.7.0.1:8444")).unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::ConnectionRefused);
}

fn the_stub_checks_its_callers(setup: Setup) {
    let mut farm = Farm::without_agents(setup);
    farm.start_stub(&["--", "true"]);
    let mut bob = RqdReportInterfaceClient::new(bobs_client(farm.address).0);
    assert_denied(block_on(bob.report_status(RqdReportStatusRequest::default())));
    farm.wait_for_stub_to_say("allow-users");
}

fn readers_cannot_use_up_the_agents_descriptors(setup: Setup) {
    let limited = ["sh", "-c", "ulimit -n 128; exec \"$@\"", "sh"];
    let rig = Rig::started_by(Site::new(setup), &[], |site, args| site.wrapped(&limited, args));
    let _idle: Vec<_> = as_user(&BOB, || {
        (0..150).map(|_| TcpStream::connect(rig.agent.address).unwrap()).collect()
    });
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", rig.agent.pid())).unwrap().count();
    wait_until("the surplus to be closed", || (64..120).contains(&descriptors()));
    let frame = rig.frame("true");
    wait_for("a launch", || rig.agent.client().launch(&frame).ok());
    assert_eq!(exit(&rig.done(&frame)), (0, 0));
}

fn state_is_private(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let record = rig.record(&rig.sleeping("sleep 600"));
    for path in
        [&rig.agent.state, &record, &record.join("order.json"), &record.join("started.json")]
    {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
}
