//! A share, a directory server, a name server or the state disk hangs, and only what needs it waits.

use std::{net::TcpStream, process::Command};

use framewarden_proto::{
    rqd::RunFrame,
    v1::{self, FrameState},
};
use nix::{sys::stat::Mode, unistd::mkfifo};

use super::OVERBOARD;
use crate::rig::*;

crate::cases! {
    Once, Root:
        one_jobs_hung_share_delays_no_other_job,
        a_hung_directory_server_blocks_no_status_kill_or_report,
        a_hung_name_server_blocks_no_launch_kill_or_report,
        a_hung_state_disk_holds_back_no_report_of_an_outcome,
        an_agent_starts_while_its_scratch_and_temporary_folders_hang;
}

/// From now on, opening `file` waits for ever in the agent's mounts. The C library reads it before
/// it would ask a server.
fn hang_file(rig: &Rig, file: &str) {
    let pipe = rig.site.path("pipe");
    mkfifo(&pipe, Mode::from_bits_truncate(0o644)).unwrap();
    let mut command = Command::new("nsenter");
    command.args(["--mount", "--target", &rig.agent.pid().to_string(), "mount", "--bind"]);
    assert!(command.arg(pipe).arg(file).status().unwrap().success());
}

fn threads(rig: &Rig) -> usize {
    std::fs::read_dir(format!("/proc/{}/task", rig.agent.pid())).unwrap().count()
}

fn one_jobs_hung_share_delays_no_other_job(setup: Setup) {
    let site = Site::new(setup);
    let share = DeadShare::new(&site, "share");
    let rig = Rig::at(site, &["--max-starting", "2"]);
    // So that it goes before the site's folder is removed.
    let share = share;
    let on_share = share.path.join("shot").display().to_string();
    let logging_there = || v1::LaunchRequest {
        log: Some(v1::Log { path: format!("{on_share}/log"), ..<_>::default() }),
        ..rig.site.request("true")
    };
    let working_there =
        || v1::LaunchRequest { directory: on_share.clone(), ..rig.site.request("true") };
    let requests: [&dyn Fn() -> _; 2] = [&logging_there, &working_there];
    for request in requests {
        let hung = [(); 3].map(|()| rig.client.start(&request()).unwrap().attempt_id);
        assert_eq!(
            rig.output_of(RunFrame { job_name: "other".into(), ..rig.frame("echo fine") }),
            ["fine"]
        );
        // The job itself still has no more than its slots.
        let states = || hung.each_ref().map(|id| rig.client.attempt(id).state());
        let expected = [FrameState::Preparing, FrameState::Preparing, FrameState::Waiting];
        wait_until("two of the three to be preparing", || states() == expected);
    }
}

fn a_hung_directory_server_blocks_no_status_kill_or_report(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let frame = rig.sleeping("sleep 600");
    let before = threads(&rig);
    hang_file(&rig, "/etc/passwd");
    // More than the pool has threads.
    let address = rig.agent.address;
    let connect = || TcpStream::connect(address).unwrap();
    let guests: Vec<_> = as_user(&BOB, || (0..140).map(|_| connect()).collect());

    rig.client = rig.agent.client();
    rig.client.status(&frame).unwrap();
    assert_eq!(exit(&rig.killed(&frame, OVERBOARD)), (33, 9));
    drop(guests);
    wait_for("a guest to get the host's status", || {
        let guest = Client::over(as_user(&BOB, connect));
        block_on(guest.api().get_host(v1::GetHostRequest {})).ok()
    });
    assert!(threads(&rig) < before + 20, "from {before} to {} threads", threads(&rig));
    rig.agent.stop(Signal::SIGTERM);
}

fn a_hung_name_server_blocks_no_launch_kill_or_report(setup: Setup) {
    let site = Site::new(setup);
    let mut scheduler = Scheduler::start(fresh_address());
    // Nothing listens on the first, which is there for its name.
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let both = format!("localhost:{closed},{}", scheduler.address);
    let mut agent = Agent::new(&site, "state", scheduler.address, &["--scheduler", &both]);
    agent.start(&site);
    scheduler.next_status();
    scheduler.stop();
    let mut rig = Rig { client: agent.client(), agent, scheduler, site };
    hang_file(&rig, "/etc/hosts");

    // Each of their reports tries both schedulers.
    let frames: Vec<_> = (0..40).map(|_| rig.launch("exit 7")).collect();
    wait_until("their ends", || rig.client.own_host().undelivered_reports == 40);
    let sleeper = rig.sleeping("sleep 600");
    rig.scheduler.resume();
    assert_eq!(exit(&rig.killed(&sleeper, OVERBOARD)), (33, 9));
    assert!(frames.iter().all(|frame| exit(&rig.done(frame)) == (7, 0)));
    let waits = std::fs::read_dir(format!("/proc/{}/task", rig.agent.pid())).unwrap().flatten();
    let waits = waits.filter_map(|task| std::fs::read_to_string(task.path().join("wchan")).ok());
    let hung = waits.filter(|wait| wait.contains("partner") || wait.contains("fifo")).count();
    assert!((1..=8).contains(&hung), "{hung} threads hang");
}

fn a_hung_state_disk_holds_back_no_report_of_an_outcome(setup: Setup) {
    let site = Site::new(setup);
    let disk = Disk::freezable(&site, "disk");
    let state = disk.path.join("state");
    let rig =
        Rig::at(site, &["--state-dir", state.to_str().unwrap(), "--failed-launch-delay", "3s"]);
    // So that it is thawed first.
    let disk = disk;
    let sleeper = rig.sleeping("sleep 600");
    let failed = rig.launch("#!/no/python\n");
    rig.client.ending(&failed.frame_id);
    disk.freeze();

    assert_eq!(exit(&rig.done(&failed)), (256, 0));
    rig.client.confirm_kill(&rig.frame("true"), 0);
    rig.agent.client().kill(&sleeper, OVERBOARD).unwrap();
    wait_until("the kill", || rig.sleepers() == 0);
    disk.thaw();
    assert_eq!(exit(&rig.done(&sleeper)), (33, 9));
    wait_until("the attempts to be archived", || {
        std::fs::read_dir(state.join("attempts")).unwrap().count() == 0
    });
}

fn an_agent_starts_while_its_scratch_and_temporary_folders_hang(setup: Setup) {
    let site = Site::new(setup);
    let share = DeadShare::new(&site, "share");
    let [scratch, temp] =
        ["scratch", "temp"].map(|name| share.path.join(name).display().to_string());
    let mut rig = Rig::at(site, &["--scratch-dir", &scratch, "--temp-dir", &temp]);
    let _unmounted_first = share;
    rig.agent.wait_to_say("scratch does not answer");
    rig.agent.wait_to_say("temp does not answer");
    assert_eq!(rig.scheduler.next_status().host.unwrap().free_mcp, 0);
    rig.agent.stop(Signal::SIGTERM);
}
