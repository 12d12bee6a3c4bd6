//! Requests that no scheduler would send.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
};

use fastrand::Rng;
use framewarden_proto::{DESCRIPTORS, report::*, rqd::*, v1};
use http_body_util::Full;
use prost::{Message, encoding};
use prost_types::{FileDescriptorSet, field_descriptor_proto::Type};
use tonic::{Code, Status, body::Body};
use tower::ServiceExt;

use super::limits::PREFACE;
use crate::rig::*;

crate::cases! {
    Once, Nothing:
        no_request_harms_the_agent,
        no_request_harms_the_stub;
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
