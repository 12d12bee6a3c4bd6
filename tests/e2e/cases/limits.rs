//! What happens at each limit.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use framewarden_proto::{
    report::{rqd_report_interface_client::RqdReportInterfaceClient, *},
    rqd::*,
    v1::{self, agent_client::AgentClient},
};
use tonic::{Code, Status, transport::Endpoint};

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        a_request_may_have_four_mib,
        a_report_to_the_stub_may_have_sixty_four_mib,
        frames_are_limited_by_the_hard_limit_on_open_files,
        frames_keep_the_soft_limit_on_open_files,
        connections_are_limited_by_the_hard_limit_on_open_files,
        a_connection_carries_two_hundred_calls,
        watches_are_limited,
        history_is_limited,
        kills_that_overtake_their_launches_are_limited,
        a_watcher_that_does_not_read_holds_up_nothing;
    Once, Root:
        callers_without_full_rights_have_limits_of_their_own,
        callers_that_never_read_cost_little_memory;
}

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

fn rig_under(setup: Setup, ulimit: &str, flags: &[&str]) -> Rig {
    let script = format!("ulimit {ulimit} && exec \"$0\" \"$@\"");
    Rig::started_by(Site::new(setup), flags, |site, args| {
        site.wrapped(&["sh", "-c", &script], args)
    })
}

#[track_caller]
fn assert_refused<T>(answer: Result<T, Status>, code: Code, why: &str) {
    let refusal = answer.err().expect("it was not refused");
    assert_eq!(refusal.code(), code, "{refusal}");
    assert_has(refusal.message(), why);
}

fn get_host(client: &Client) -> Result<(), Status> {
    block_on(client.api().get_host(v1::GetHostRequest {})).map(drop)
}

fn watch(client: &Client) -> Result<tonic::Streaming<v1::WatchFramesResponse>, Status> {
    Ok(block_on(client.api().watch_frames(v1::WatchFramesRequest::default()))?.into_inner())
}

fn a_request_may_have_four_mib(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let padded = |bytes| RunFrame {
        attributes: [("padding".into(), "x".repeat(bytes))].into(),
        ..rig.frame("true")
    };
    assert_refused(rig.client.launch(&padded(4 << 20)), Code::OutOfRange, "limit is: 4194304");
    assert_eq!(exit(&rig.done(&rig.send(padded((4 << 20) - 4096)))), (0, 0));
}

fn a_report_to_the_stub_may_have_sixty_four_mib(setup: Setup) {
    let mut farm = Farm::without_agents(setup);
    farm.start_stub(&[]);
    let stub = Client::over(TcpStream::connect(farm.address).unwrap());
    let report = |bytes| {
        let frame = RunningFrameInfo { job_name: "x".repeat(bytes), ..<_>::default() };
        let report = FrameCompleteReport { frame: Some(frame), ..<_>::default() };
        let request =
            RqdReportRunningFrameCompletionRequest { frame_complete_report: Some(report) };
        let mut stub = RqdReportInterfaceClient::new(stub.0.clone());
        block_on(stub.report_running_frame_completion(request))
    };
    report(5 << 20).unwrap();
    assert_refused(report(64 << 20), Code::OutOfRange, "limit is: 67108864");
}

fn frames_are_limited_by_the_hard_limit_on_open_files(setup: Setup) {
    // The first holds the only start-up slot, so the others cost no process.
    let rig = rig_under(setup, "-n 128", &["--max-starting", "1", "--prolog", "sleep 600"]);
    let frames: Vec<_> = (0..56).map(|_| rig.launch("true")).collect();
    let surplus = rig.frame("true");
    assert_refused(rig.client.launch(&surplus), Code::Aborted, "has 56 frames");
    rig.send(frames[55].clone());

    rig.killed(&frames[55], "");
    rig.wait_until_settled(&frames[55]);
    rig.send(surplus);
}

fn frames_keep_the_soft_limit_on_open_files(setup: Setup) {
    let mut rig = rig_under(setup, "-Sn 32", &[]);
    (0..32).for_each(|_| drop(rig.launch("exec sleep 600")));
    wait_until("more frames than the soft limit allows", || rig.sleepers() == 32);
    assert_eq!(rig.output_of(rig.frame("ulimit -Sn")), ["32"]);

    block_on(rig.client.rqd().restart_rqd_now(RqdStaticRestartNowRequest {})).unwrap();
    wait_until("the restart", || rig.agent.starts() == 2);
    rig.client = rig.agent.client();
    assert_eq!(rig.output_of(rig.frame("ulimit -Sn")), ["32"]);
}

fn connections_are_limited_by_the_hard_limit_on_open_files(setup: Setup) {
    let rig = rig_under(setup, "-n 80", &[]);
    get_host(&rig.client).unwrap();
    let mut others: Vec<_> =
        (1..40).map(|_| rig.agent.client()).inspect(|other| get_host(other).unwrap()).collect();
    let why = "with full rights have 40 connections open";
    assert_refused(get_host(&rig.agent.client()), Code::ResourceExhausted, why);
    assert_eq!(exit(&rig.run("true")), (0, 0));

    others.pop();
    wait_for("room", || get_host(&rig.agent.client()).ok());
}

fn callers_without_full_rights_have_limits_of_their_own(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let guest = || Client::over(as_user(&BOB, || TcpStream::connect(rig.agent.address).unwrap()));
    let guests: Vec<_> = (0..64).map(|_| guest()).inspect(|one| get_host(one).unwrap()).collect();
    let why = "without full rights have 64 connections open";
    assert_refused(get_host(&guest()), Code::ResourceExhausted, why);

    let _watches: Vec<_> = guests.iter().cycle().take(256).map(|one| watch(one).unwrap()).collect();
    assert_refused(watch(&guests[0]), Code::ResourceExhausted, "256 watches open");
    watch(&rig.agent.client()).unwrap();
}

fn callers_that_never_read_cost_little_memory(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    for _ in 0..150 {
        let labels = (0..32).map(|number| (format!("{number:02}"), "x".repeat(254))).collect();
        rig.run_typed(&v1::LaunchRequest { labels, ..rig.site.request("true") });
    }
    let peak_mib = || {
        let status = fs::read_to_string(format!("/proc/{}/status", rig.agent.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<i64>().unwrap() / MIB
    };
    let guest = || {
        let stream = as_user(&BOB, || TcpStream::connect(rig.agent.address).unwrap());
        Client::with_window(stream, 64)
    };
    let before = peak_mib();

    // The endings are over 1 MiB together, for each watch and in each list.
    let guests = [guest(), guest(), guest()];
    let watches: Vec<_> =
        guests[..2].iter().cycle().take(250).map(|one| watch(one).unwrap()).collect();
    assert!(peak_mib() < before + 40, "from {before} to {} MiB", peak_mib());
    let mut lists: Vec<_> = (0..150)
        .map(|_| {
            let mut api = tonic::client::Grpc::new(guests[2].0.clone());
            let request = v1::ListFramesRequest { include_finished: true, filter: None };
            let path = "/framewarden.v1.Agent/ListFrames".parse().unwrap();
            // Called as a stream, so that the answer stays unread.
            let codec = tonic_prost::ProstCodec::<_, v1::ListFramesResponse>::default();
            block_on(async {
                api.ready().await.unwrap();
                api.server_streaming(tonic::Request::new(request), path, codec).await
            })
        })
        .collect();
    assert!(peak_mib() < before + 100, "from {before} to {} MiB", peak_mib());
    let last = lists.pop().unwrap();
    let last = last.and_then(|mut answer| block_on(answer.get_mut().message()));
    assert_refused(last, Code::ResourceExhausted, "32 MiB of calls and unread answers");
    assert_eq!(exit(&rig.run("true")), (0, 0));

    drop((watches, lists, guests));
    let guest = Client::over(as_user(&BOB, || TcpStream::connect(rig.agent.address).unwrap()));
    wait_for("room", || get_host(&guest).ok());
    let large = v1::GetFrameRequest { id: "x".repeat(40_000) };
    assert_refused(block_on(guest.api().get_frame(large)), Code::OutOfRange, "may have 32 KiB");
}

fn kills_that_overtake_their_launches_are_limited(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let first = rig.frame("true");
    rig.client.confirm_kill(&first, 0);
    // The others are entered on the disk, since each call would wait for it.
    rig.crash();
    let path = rig.agent.state.join("host.json");
    let mut host: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for field in ["cancelled", "cancelled_at"] {
        let entries = host["record"][field].as_array_mut().unwrap();
        entries.resize(1023, entries[0].clone());
    }
    fs::write(path, host.to_string()).unwrap();
    rig.restart();

    rig.client.confirm_kill(&rig.frame("true"), 0);
    let surplus = v1::KillFrameRequest { attempt: Some(key(&rig.frame("true"))), ..<_>::default() };
    let answer = block_on(rig.client.api().kill_frame(surplus));
    assert_refused(answer, Code::ResourceExhausted, "1024 attempts were killed before");
    assert_refused(rig.client.launch(&first), Code::FailedPrecondition, "was killed before");
}

fn a_connection_carries_two_hundred_calls(setup: Setup) {
    const MAX_CONCURRENT_STREAMS_IS_200: [u8; 6] = [0, 3, 0, 0, 0, 200];
    let rig = Rig::start(setup, &[]);
    let mut stream = TcpStream::connect(rig.agent.address).unwrap();
    stream.write_all(PREFACE).unwrap();
    let mut header = [0; 9];
    stream.read_exact(&mut header).unwrap();
    let mut settings = vec![0; header[2].into()];
    stream.read_exact(&mut settings).unwrap();
    assert!(settings.chunks(6).any(|one| one == MAX_CONCURRENT_STREAMS_IS_200), "{settings:?}");
}

fn watches_are_limited(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let clients: Vec<_> = (0..8).map(|_| rig.agent.client()).collect();
    let mut watches: Vec<_> =
        clients.iter().cycle().take(1024).map(|one| watch(one).unwrap()).collect();
    assert_refused(watch(&rig.client), Code::ResourceExhausted, "1024 watches open");
    watches.pop();
    wait_for("room", || watch(&rig.client).ok());
}

fn history_is_limited(setup: Setup) {
    let rig = Rig::start(setup, &["--history", "3"]);
    let frames: Vec<_> =
        (0..6).map(|_| rig.launch("true")).inspect(|frame| rig.wait_until_settled(frame)).collect();
    let entries = |folder| fs::read_dir(rig.agent.state.join(folder)).unwrap().count();
    wait_until("the oldest to go", || (entries("attempts"), entries("history")) == (0, 3));
    let request = v1::ListFramesRequest { include_finished: true, filter: None };
    let listed = block_on(rig.client.api().list_frames(request)).unwrap().into_inner().frames;
    assert!(listed.iter().map(|f| &f.frame_id).eq(frames[3..].iter().map(|f| &f.frame_id)));
}

fn a_watcher_that_does_not_read_holds_up_nothing(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    // Less than one message, so the agent can send it nothing more until it reads.
    let endpoint = Endpoint::from_shared(format!("http://{}", rig.agent.address)).unwrap();
    let channel = block_on(endpoint.initial_stream_window_size(64).connect()).unwrap();
    let request = v1::WatchFramesRequest::default();
    let mut stalled = block_on(AgentClient::new(channel).watch_frames(request)).unwrap();
    let mut prompt = watch(&rig.client).unwrap();

    let frames: Vec<_> = (0..10).map(|_| rig.launch("true")).collect();
    frames.iter().for_each(|frame| rig.wait_until_settled(frame));
    let count_until_all_settle = |changes: &mut tonic::Streaming<v1::WatchFramesResponse>| {
        let (mut messages, mut settled) = (0, 0);
        while settled < frames.len() {
            let frame = block_on(changes.message()).unwrap().unwrap().frame.unwrap();
            messages += 1;
            settled += usize::from(frame.outcome.is_some_and(|outcome| outcome.settled));
        }
        messages
    };
    // No queue was kept for it: it is told how things are, and not how they came about.
    assert!(count_until_all_settle(stalled.get_mut()) < count_until_all_settle(&mut prompt));
}
