//! What the service's frames may do, though they have its account.

use std::fs;

use framewarden_proto::rqd::RunFrame;
use windows_registry::LOCAL_MACHINE;

use crate::rig::*;

crate::cases! {
    Once, Service:
        a_frame_has_its_script_its_exports_and_its_temporary_folder_and_can_release,
        the_service_has_the_variables_that_an_administrator_sets,
        doctor_says_whether_frames_can_reach_the_state_and_the_passwords;
    Once, Accounts:
        a_frame_cannot_change_the_state_command_the_agent_or_read_the_passwords,
        a_frame_cannot_set_the_services_variables;
}

const PASSWORDS: &str = "[nas]\nuser = 'render'\npassword = 'open-sesame'\n";

/// Its exit status and its log. The text is `cmd.exe`'s own.
fn run(service: &Installation, command: &str) -> (i32, String) {
    let frame = RunFrame { command: command.into(), ..service.site.frame("", 512) };
    service.client().launch(&frame).unwrap();
    let (status, _) = exit(&service.scheduler.completion(&frame));
    (status, service.site.read(&format!("logs/job.{}.rqlog", frame.frame_name)))
}

fn start_with_passwords(setup: Setup) -> Installation {
    let service = Installation::prepare(setup);
    service.configure("drive-credentials = 'drives.toml'");
    fs::write(data_file("drives.toml"), PASSWORDS).unwrap();
    service.ask(&["install"], 0);
    service
}

fn a_frame_has_its_script_its_exports_and_its_temporary_folder_and_can_release(setup: Setup) {
    let service =
        Installation::start(setup, r#"prolog = 'echo A=exported>>"%FRAMEWARDEN_EXPORTS%"'"#);
    let (status, log) = run(&service, "echo %A%>\"%TEMP%\\a\"\ncat \"%TEMP%\\a\"");
    assert_eq!(status, 0, "{log}");
    assert_has(&log, "] exported");

    let frame = service.site.frame("framewarden release --cores 1; sleep 600", 512);
    service.client().launch(&RunFrame { num_cores: 200, ..frame }).unwrap();
    wait_until("the release", || service.client().booked_cores() == 100);
}

fn the_service_has_the_variables_that_an_administrator_sets(setup: Setup) {
    let service = Installation::start(setup, "pass-env = ['OF_MACHINE', 'OF_SERVICE']");
    let key = |name| LOCAL_MACHINE.create(format!(r"SYSTEM\CurrentControlSet\{name}")).unwrap();
    let machine = key(r"Control\Session Manager\Environment");
    machine.set_string("OF_MACHINE", "one").unwrap();
    key(r"Services\framewarden").set_multi_string("Environment", &["OF_SERVICE=two"]).unwrap();
    service.ask(&["stop"], 0);
    service.ask(&["start"], 0);
    machine.remove_value("OF_MACHINE").unwrap();
    assert_has(&run(&service, "echo %OF_MACHINE% %OF_SERVICE%").1, "] one two");
}

fn doctor_says_whether_frames_can_reach_the_state_and_the_passwords(setup: Setup) {
    let said = start_with_passwords(setup).doctor(&[]);
    assert_has(&said, "ok account it can write to");
    // Wine has one integrity level, so there they can.
    for leak in ["warn account frames can write to", "warn account frames can read"] {
        assert_eq!(said.contains(leak), is_wine(), "{leak} in {said}");
    }
}

fn a_frame_cannot_change_the_state_command_the_agent_or_read_the_passwords(setup: Setup) {
    let service = start_with_passwords(setup);
    let neighbour = service.launch("sleep 600");
    let [state, passwords] = ["state", "drives.toml"].map(|it| data_file(it).display().to_string());
    assert_has(&run(&service, "whoami /groups").1, "S-1-16-8192");
    assert_eq!(run(&service, "framewarden ps").0, 0);
    for (command, refusal) in [
        (format!(r#"type "{passwords}""#), "Access is denied"),
        (format!(r#"copy NUL "{state}\host.json""#), "Access is denied"),
        (format!(r#"mkdir "{state}\attempts\new""#), "Access is denied"),
        (format!("taskkill /F /PID {}", service.pid()), "Access is denied"),
        ("framewarden drain".into(), "may not call"),
        (format!("framewarden kill {}", neighbour.frame_id), "only the frames of their own jobs"),
    ] {
        let (status, log) = run(&service, &command);
        assert_ne!(status, 0, "{log}");
        assert_has(&log, refusal);
    }
    // Nor may a job have its log written there.
    let frame = RunFrame { log_dir: state, ..service.site.frame("true", 512) };
    service.client().launch(&frame).unwrap();
    assert_eq!(exit(&service.scheduler.completion(&frame)), (256, 0));
    service.wait_until_running(&neighbour);
}

fn a_frame_cannot_set_the_services_variables(setup: Setup) {
    let service = Installation::start(setup, "");
    assert_eq!(run(&service, "setx FRAMEWARDEN_CORES 7").0, 0);
    service.ask(&["stop"], 0);
    service.ask(&["start"], 0);
    assert_eq!(run(&service, r"reg delete HKCU\Environment /v FRAMEWARDEN_CORES /f").0, 0);
    assert_eq!(service.client().host().host.unwrap().cores_per_proc, 400);
}
