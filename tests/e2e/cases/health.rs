//! A host that cannot work says so, and comes back by itself.

use std::{
    fs, io::Read, net::TcpStream, os::unix::process::CommandExt, process::Command, time::Duration,
};

use framewarden_proto::{rqd::RunFrame, v1::HoldKind};
use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        a_health_check_that_hangs_holds_the_host_and_leaves_no_process;
    Once, Nothing:
        a_failing_health_check_holds_the_host_with_its_output,
        prologs_that_fail_for_several_users_rest_the_host,
        a_host_without_its_renderers_rests,
        undelivered_reports_hold_the_host,
        a_drain_is_no_fault,
        the_anchor_has_its_own_name_and_ignores_a_reload,
        a_connection_that_never_speaks_is_closed_and_an_idle_one_is_not,
        another_state_directorys_frames_are_warned_of;
    Once, Root:
        a_full_or_read_only_state_disk_holds_the_host,
        a_lack_of_pids_holds_the_host;
}

fn doctor(rig: &Rig) -> Finished {
    rig.site.output(&[&["doctor", "--config", "/dev/null"], &rig.agent.args()[1..]].concat())
}

fn is_serving(rig: &Rig, service: &str) -> bool {
    let request = HealthCheckRequest { service: service.into() };
    let answer = block_on(HealthClient::new(rig.client.0.clone()).check(request)).unwrap();
    answer.get_ref().status() == ServingStatus::Serving
}

/// Waits for a hold with `words` in its reason, and sees that everyone is told of it.
#[track_caller]
fn wait_for_fault(rig: &Rig, kind: HoldKind, words: &str) {
    wait_until(words, || {
        let holds = rig.client.own_host().holds;
        holds.iter().any(|hold| hold.kind() == kind && hold.reason.contains(words))
    });
    wait_until("the scheduler to hear", || {
        let host = rig.scheduler.next_status().host.unwrap();
        host.nimby_locked && host.attributes["framewarden.hold"].contains(words)
    });
    let services = ["", "rqd.RqdInterface", "framewarden.v1.Agent"];
    assert_eq!(services.map(|service| is_serving(rig, service)), [false, false, true]);
    assert_eq!(rig.client.launch(&rig.frame("true")).unwrap_err().code(), Code::Aborted);
    assert_has(&rig.cli(&["status"]).out, words);
    let said = doctor(rig).out;
    assert!(said.lines().any(|line| line.starts_with("FAIL  on hold")), "{said}");
}

#[track_caller]
fn wait_for_recovery(rig: &Rig) {
    wait_until("the hold to end", || !rig.scheduler.next_status().host.unwrap().nimby_locked);
    assert!(is_serving(rig, "") && is_serving(rig, "rqd.RqdInterface"));
    assert_eq!(exit(&rig.run("true")), (0, 0));
}

fn a_full_or_read_only_state_disk_holds_the_host(setup: Setup) {
    let site = Site::new(setup);
    let disk = Disk::small(&site, "disk");
    let rig = Rig::at(site, &["--state-dir", disk.path.to_str().unwrap()]);
    rig.run("true");
    disk.fill();
    wait_for_fault(&rig, HoldKind::StateDisk, "No space left");
    disk.make_room();
    wait_for_recovery(&rig);

    // The agent's open lock keeps the disk from being remounted, but not from being covered.
    let agent = rig.agent.pid().to_string();
    let in_agents_mounts = |words: &[&str]| {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &agent]).args(words).arg(&disk.path);
        assert!(command.status().unwrap().success());
    };
    in_agents_mounts(&["mount", "--bind", "--read-only", disk.path.to_str().unwrap()]);
    rig.client.launch(&rig.frame("true")).unwrap_err();
    wait_for_fault(&rig, HoldKind::StateDisk, "Read-only");
    in_agents_mounts(&["umount"]);
    wait_for_recovery(&rig);
}

fn a_lack_of_pids_holds_the_host(setup: Setup) {
    // Root is exempt from the limit.
    let rig = Rig::start(Setup { who: Who::User, ..setup }, &[]);
    let limit = |soft: &str| {
        let mut command = Command::new("prlimit");
        command.uid(ALICE.uid).gid(ALICE.uid);
        command.args(["--pid", &rig.agent.pid().to_string(), &format!("--nproc={soft}:")]);
        assert!(command.status().unwrap().success());
    };
    limit("1");
    wait_until("`status` to show it", || rig.cli(&["status"]).out.contains("On hold"));
    wait_for_fault(&rig, HoldKind::NoPids, "no thread or process can be started");
    limit("4096");
    wait_for_recovery(&rig);
}

fn undelivered_reports_hold_the_host(setup: Setup) {
    let few_files = |site: &Site, args: &[&str]| site.wrapped(&["prlimit", "--nofile=64"], args);
    let mut rig = Rig::started_by(Site::new(setup), &[], few_files);
    rig.scheduler.stop();
    for ended in 1..=28 {
        rig.launch("true");
        wait_until("its end", || rig.client.own_host().undelivered_reports == ended);
    }
    let holds = rig.client.own_host().holds;
    assert!(matches!(&*holds, [hold] if hold.kind() == HoldKind::ReportBacklog), "{holds:?}");
    assert!(!is_serving(&rig, ""));
    rig.scheduler.resume();
    wait_for_recovery(&rig);
}

fn a_failing_health_check_holds_the_host_with_its_output(setup: Setup) {
    let site = Site::new(setup);
    let check = format!("seq 9; ls {}", site.path("mounted").display());
    let rig = Rig::at(site, &["--health-check", &check, "--health-check-interval", "200ms"]);
    let boot = wait_for("a boot report", || rig.scheduler.heard().boots.first()?.host.clone());
    assert!(boot.nimby_locked);
    wait_for_fault(&rig, HoldKind::HealthCheck, ": 8; 9; ls: ");
    rig.site.touch("mounted");
    wait_for_recovery(&rig);
    fs::remove_file(rig.site.path("mounted")).unwrap();
    wait_for_fault(&rig, HoldKind::HealthCheck, "the health check failed with");
}

fn a_health_check_that_hangs_holds_the_host_and_leaves_no_process(setup: Setup) {
    let start = |timeout: &str| {
        let site = Site::new(setup);
        // The site knows its processes by their directory.
        let dir = site.dir().display();
        let check = format!("cd {dir}; echo waiting; setsid sleep 601 & sleep 601");
        let pace = ["--health-check-interval", "1h", "--health-check-timeout", timeout];
        Rig::at(site, &[&["--health-check", &check], &pace[..]].concat())
    };
    let rig = start("2s");
    wait_for_fault(&rig, HoldKind::HealthCheck, "timed out: it ran for over 2s: waiting");
    assert_eq!(rig.site.running("sleep 601").len(), 0);

    let mut rig = start("1h");
    wait_until("the check", || rig.site.running("sleep 601").len() == 2);
    rig.crash();
    wait_until("the check to go with its agent", || rig.site.running("sleep 601").is_empty());
    rig.restart();
    let attempts = || fs::read_dir(rig.agent.state.join("attempts")).unwrap().count();
    wait_until("only the new check", || {
        rig.site.running("sleep 601").len() == 2 && attempts() == 1
    });
}

/// Many jobs of one user, and then those of two others. Any user's name will do under `--run-as agent`.
fn fail_for_three_users(rig: &Rig, command: &str, status: i32) {
    for (job, user) in ["ana", "ana", "ana", "ana", "ben", "cy"].into_iter().enumerate() {
        let names = (format!("job-{job}"), user.into());
        let frame =
            rig.send(RunFrame { job_name: names.0, user_name: names.1, ..rig.frame(command) });
        assert_eq!(exit(&rig.done(&frame)), (status, 0));
    }
}

const SHORT_REST: &[&str] = &["--run-as", "agent", "--failed-launch-hold", "10s"];

fn prologs_that_fail_for_several_users_rest_the_host(setup: Setup) {
    let rig = Rig::start(setup, &[SHORT_REST, &["--prolog", "test -e mended"]].concat());
    fail_for_three_users(&rig, "true", 256);
    wait_for_fault(&rig, HoldKind::FailedLaunches, "the prolog failed");
    rig.site.touch("mended");
    wait_for_recovery(&rig);
}

fn a_host_without_its_renderers_rests(setup: Setup) {
    let rig = Rig::start(setup, SHORT_REST);
    fail_for_three_users(&rig, "/apps/missing/render", 127);
    wait_for_fault(&rig, HoldKind::FailedLaunches, "a program that is missing");
    wait_for_recovery(&rig);
}

fn a_drain_is_no_fault(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    rig.cli(&["drain", "disks"]);
    assert_eq!(rig.client.own_host().holds.len(), 1);
    assert!(is_serving(&rig, "") && is_serving(&rig, "rqd.RqdInterface"));
    assert_eq!(doctor(&rig).code, Some(0));
}

fn the_anchor_has_its_own_name_and_ignores_a_reload(setup: Setup) {
    let site = Site::new(setup);
    let mut anchor = site.command(&["anchor"]).spawn().unwrap();
    let name = format!("/proc/{}/comm", anchor.id());
    wait_until("its name", || fs::read_to_string(&name).unwrap() == "fw-anchor\n");
    for signal in [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGURG] {
        Process::signal_pid(anchor.id(), signal);
    }
    assert_eq!(anchor.wait().unwrap().code(), Some(0));
}

fn a_connection_that_never_speaks_is_closed_and_an_idle_one_is_not(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    rig.client.host();
    let mut silent = TcpStream::connect(rig.agent.address).unwrap();
    silent.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    silent.read_to_end(&mut Vec::new()).unwrap();
    // This client cannot connect again.
    assert_eq!(exit(&rig.run("true")), (0, 0));
}

fn another_state_directorys_frames_are_warned_of(setup: Setup) {
    let first = Rig::start(setup, &[]);
    first.sleeping("sleep 600");
    let warning = format!("{} has 1 frame on the cores", first.agent.state.display());
    let second = Rig::start(setup, &[]);
    second.agent.wait_to_say(&warning);
    assert_has(&doctor(&second).out, &warning);
    assert!(!doctor(&first).out.contains(&warning));
}
