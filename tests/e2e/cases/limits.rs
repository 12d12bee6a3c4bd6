//! What happens at each limit, and to requests that no scheduler would send.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
};

use fastrand::Rng;
use framewarden_proto::{
    DESCRIPTORS,
    report::{rqd_report_interface_client::RqdReportInterfaceClient, *},
    rqd::*,
    v1::{self, agent_client::AgentClient},
};
use http_body_util::Full;
use prost::{Message, encoding};
use prost_types::{FileDescriptorSet, field_descriptor_proto::Type};
use tonic::{Code, Status, body::Body, transport::Endpoint};
use tower::ServiceExt;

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
        a_watcher_that_does_not_read_holds_up_nothing,
        no_request_harms_the_agent,
        no_request_harms_the_stub;
    Once, Root:
        callers_without_full_rights_have_limits_of_their_own,
        callers_that_never_read_cost_little_memory;
}

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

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

fn no_request_harms_the_agent(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let mut fuzzer = Fuzzer::new();
    let (departures, others): (Vec<_>, Vec<_>) = fuzzer
        .methods(&["Agent", "RqdInterface", "RunningFrame"])
        .into_iter()
        .partition(|method| method.path.contains("/Shutdown") || method.path.contains("/Restart"));

    for _ in 0..ROUNDS {
        let known = rig.launch("exec sleep 600");
        fuzzer.known = known.frame_id.clone();
        let launch = |run_frame| RqdStaticLaunchFrameRequest { run_frame }.encode_to_vec();
        for method in &others {
            let (sound, fixed) = match method.name() {
                "LaunchFrame" => {
                    let log_dir = known.log_dir.clone();
                    let fixed = RunFrame { log_dir, ..<_>::default() };
                    (launch(Some(rig.frame("true"))), launch(Some(fixed)))
                }
                _ => Default::default(),
            };
            fuzzer.attack(&rig.client, method, &sound, &fixed);
        }
        block_on(rig.client.api().undrain(v1::UndrainRequest {})).unwrap();
        block_on(rig.client.rqd().unlock_all(RqdStaticUnlockAllRequest {})).unwrap();
        block_on(rig.client.rqd().nimby_off(RqdStaticNimbyOffRequest {})).unwrap();
        let _ = rig.client.kill(&known, "");
    }
    fuzzer.babble_at(rig.agent.address);
    assert_eq!(exit(&rig.run("true")), (0, 0));

    for method in departures {
        let starts = rig.agent.starts();
        let request = framed(&fuzzer.mutations(&method.input, 0));
        // Any field that it does not know is skipped, so this is a sound request.
        assert_eq!(call(&rig.client, &method.path, request), Code::Ok);
        if method.name().starts_with("Shutdown") {
            assert!(rig.agent.wait_for_exit().success());
            rig.restart();
        } else {
            wait_until("the restart", || rig.agent.starts() > starts);
            rig.client = rig.agent.client();
        }
    }
}

fn no_request_harms_the_stub(setup: Setup) {
    let farm = Farm::start(setup, &[&[]]);
    let stub = Client::over(TcpStream::connect(farm.address).unwrap());
    // The stub dials the hosts that report, so each report names the agent of this test.
    let agent = farm.agents[0].address;
    let host = Some(RenderHost {
        name: agent.ip().to_string(),
        attributes: [("framewarden.port".into(), agent.port().to_string())].into(),
        ..<_>::default()
    });
    // All three reports have their host in the same place.
    let boot_report = Some(BootReport { host, core_info: None });
    let own_host = RqdReportRqdStartupRequest { boot_report }.encode_to_vec();
    let submit =
        |job| v1::SubmitJobRequest { job: Some(job), detach: false, after: None }.encode_to_vec();
    let log_dir = farm.site.path("logs").display().to_string();
    let own_logs = submit(v1::Job { log_dir, ..<_>::default() });

    let mut fuzzer = Fuzzer::new();
    let methods = fuzzer.methods(&["Stub", "RqdReportInterface"]);
    for round in 0..ROUNDS * 4 {
        fuzzer.known = format!("job-{round}");
        let job = submit(v1::Job {
            id: fuzzer.known.clone(),
            name: "job".into(),
            command: vec!["true".into()],
            frames: "1".into(),
            needs: Some(v1::Resources { cores: 1.0, ..<_>::default() }),
            user: ALICE.name.into(),
            ..<_>::default()
        });
        for method in &methods {
            match method.name() {
                "SubmitJob" => fuzzer.attack(&stub, method, &job, &own_logs),
                "CancelJob" | "FollowJob" | "ListJobs" => fuzzer.attack(&stub, method, &[], &[]),
                _ => fuzzer.attack(&stub, method, &[], &own_host),
            }
        }
    }
    fuzzer.babble_at(farm.address);
    let finished = farm.submit(&["--", "true"]);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert!(!farm.site.read("stub.log").contains("panicked"));
}

const ROUNDS: usize = 12;
const NUMBERS: [u64; 9] =
    [0, 1, 2, 100, 1 << 31, (1 << 31) - 1, u32::MAX as u64, u64::MAX >> 1, u64::MAX];
const FRACTIONS: [f64; 6] = [f64::NAN, f64::INFINITY, -1.0, 0.001, 1e6, f64::MAX];
/// As a command, a path or a URL, each of these is harmless.
const TEXTS: [&str; 12] = [
    "",
    " ",
    "\0",
    "7",
    "-1",
    "1-2000000000",
    "9223372036854775807",
    "#!",
    "..",
    "é\u{202e}\x1b[2J\n",
    "CUE_MEMORY",
    "framewarden.port",
];

struct Method {
    path: String,
    input: String,
}

impl Method {
    fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap()
    }
}

/// Makes its requests from the descriptors, so a new call or field is covered by itself.
struct Fuzzer {
    rng: Rng,
    descriptors: FileDescriptorSet,
    /// The id of something that exists.
    known: String,
}

impl Fuzzer {
    fn new() -> Self {
        let mut descriptors = FileDescriptorSet::decode(DESCRIPTORS).unwrap();
        descriptors.merge(tonic_health::pb::FILE_DESCRIPTOR_SET).unwrap();
        descriptors.merge(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET).unwrap();
        descriptors.merge(tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET).unwrap();
        Self { rng: Rng::with_seed(1), descriptors, known: String::new() }
    }

    /// Those of these services, and of gRPC's own.
    fn methods(&self, services: &[&str]) -> Vec<Method> {
        let mut methods = Vec::new();
        for file in &self.descriptors.file {
            let is_common = file.package().starts_with("grpc.");
            for service in file.service.iter().filter(|s| is_common || services.contains(&s.name()))
            {
                methods.extend(service.method.iter().map(|method| Method {
                    path: format!("/{}.{}/{}", file.package(), service.name(), method.name()),
                    input: method.input_type().into(),
                }));
            }
        }
        let is_found = |name| methods.iter().any(|m| m.path.contains(&format!(".{name}/")));
        assert!(services.iter().all(is_found));
        methods
    }

    /// Of a field that comes twice the last counts, so mutations change `sound`, and not `fixed`.
    fn attack(&mut self, client: &Client, method: &Method, sound: &[u8], fixed: &[u8]) {
        for start in [sound, sound, &[]] {
            let message = [start, &self.mutations(&method.input, 0), fixed].concat();
            call(client, &method.path, framed(&message));
        }
        let noise = self.noise();
        let garbage = match self.rng.u8(..4) {
            0 => noise,
            1 => framed(&noise),
            2 => framed(&[sound, &[0x0a, 0xff]].concat()),
            _ => [[self.rng.u8(..2), 0xff, 0xff, 0xff, 0xff].as_slice(), &noise].concat(),
        };
        call(client, &method.path, garbage);
    }

    /// Some fields of the message with this full name, with extreme values.
    fn mutations(&mut self, name: &str, depth: usize) -> Vec<u8> {
        let mut messages: Vec<_> = (self.descriptors.file.iter())
            .flat_map(|file| file.message_type.iter().map(|m| (format!(".{}", file.package()), m)))
            .collect();
        let fields = loop {
            let (scope, message) = messages.pop().unwrap();
            let scope = format!("{scope}.{}", message.name());
            if scope == name {
                break message.field.clone();
            }
            messages.extend(message.nested_type.iter().map(|nested| (scope.clone(), nested)));
        };

        let mut bytes = Vec::new();
        encoding::uint64::encode(999, &u64::MAX, &mut bytes);
        for field in &fields {
            if self.rng.usize(..fields.len()) > 1 {
                continue;
            }
            let (tag, rng) = (field.number().unsigned_abs(), &mut self.rng);
            match field.r#type() {
                Type::Message if depth > 4 => {}
                Type::Message => {
                    let inner = self.mutations(field.type_name(), depth + 1);
                    encoding::bytes::encode(tag, &inner, &mut bytes);
                }
                Type::String | Type::Bytes => {
                    let text = match rng.u8(..8) {
                        0 => "é".repeat(rng.usize(..3000)),
                        1..4 => self.known.clone(),
                        _ => rng.choice(TEXTS).unwrap().into(),
                    };
                    encoding::string::encode(tag, &text, &mut bytes);
                }
                Type::Double => {
                    encoding::double::encode(tag, &rng.choice(FRACTIONS).unwrap(), &mut bytes)
                }
                _ => encoding::uint64::encode(tag, &rng.choice(NUMBERS).unwrap(), &mut bytes),
            }
        }
        bytes
    }

    /// Sends what is not even HTTP/2, or only starts as that, and waits to be hung up on.
    fn babble_at(&mut self, address: SocketAddr) {
        for opening in [&[], PREFACE, b"GET / HTTP/1.1\r\n\r\n"].repeat(8) {
            let mut stream = TcpStream::connect(address).unwrap();
            let _ = stream.write_all(&[opening, &self.noise()].concat());
            let _ = stream.shutdown(Shutdown::Write);
            let _ = stream.read_to_end(&mut Vec::new());
        }
    }

    fn noise(&mut self) -> Vec<u8> {
        (0..self.rng.usize(..200)).map(|_| self.rng.u8(..)).collect()
    }
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), message].concat()
}

/// Any answer will do. A handler that panics gives none.
#[track_caller]
fn call(client: &Client, path: &str, body: Vec<u8>) -> Code {
    let request = hyper::Request::post(format!("http://agent{path}"))
        .header("content-type", "application/grpc")
        .body(Body::new(Full::<hyper::body::Bytes>::from(body.clone())))
        .unwrap();
    let answer = block_on(client.0.clone().oneshot(request))
        .unwrap_or_else(|error| panic!("{path} gave no answer to {body:02x?}: {error:?}"));
    Status::from_header_map(answer.headers()).map_or(Code::Ok, |status| status.code())
}
