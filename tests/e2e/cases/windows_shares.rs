//! Log roots, and drives that the agent maps.

use std::{env, fs, path::Path};

use framewarden_proto::rqd::RunFrame;
use windows_sys::Win32::NetworkManagement::WNet::WNetCancelConnection2W;

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        a_log_root_with_no_drive_is_on_the_system_drive;
    Once, Share:
        a_drive_is_mapped_with_its_password_before_any_log_and_again_when_it_is_lost;
}

fn logging_to(rig: &Rig, log_dir: &str, command: &str) -> RunFrame {
    let mut frame = RunFrame { log_dir: log_dir.into(), ..rig.frame(command) };
    frame.environment.insert("CUE_LOG_PATH".into(), log_dir.into());
    frame
}

fn a_log_root_with_no_drive_is_on_the_system_drive(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let drive = env::var("SystemDrive").unwrap();
    let root = tempfile::tempdir_in(format!(r"{drive}\")).unwrap();
    let name = root.path().file_name().unwrap().display();
    let frame = rig.send(logging_to(&rig, &format!("/{name}/show/logs"), "echo $CUE_LOG_PATH"));
    assert_eq!(exit(&rig.done(&frame)), (0, 0));

    let log_dir = format!(r"{drive}\{name}\show\logs");
    let log = rig.client.own_frame(&frame).log_path;
    assert_eq!(log, format!(r"{log_dir}\job.{}.rqlog", frame.frame_name));
    assert_has(&fs::read_to_string(log).unwrap(), &format!("] {log_dir}"));
    for relative in ["shots/logs", "C:logs"] {
        let refusal = rig.client.launch(&logging_to(&rig, relative, "true")).unwrap_err();
        assert_has(refusal.message(), "is not an absolute path");
    }
}

fn unmap() -> u32 {
    let name: Vec<_> = "R:\0".encode_utf16().collect();
    // SAFETY: the name ends with NUL.
    unsafe { WNetCancelConnection2W(name.as_ptr(), 0, 1) }
}

fn a_drive_is_mapped_with_its_password_before_any_log_and_again_when_it_is_lost(setup: Setup) {
    let [share, user, password] = ["SHARE", "USER", "PASSWORD"]
        .map(|name| env::var(format!("FRAMEWARDEN_TEST_{name}")).unwrap());
    let server = share.split('\\').nth(2).unwrap();
    let site = Site::new(setup);
    let credentials = site.path("drives.toml");
    let set_password = |password: &str| {
        let text = format!("[{server}]\nuser = '{user}'\npassword = '{password}'\n");
        fs::write(credentials.with_extension("new"), super::config::utf16(&text)).unwrap();
        fs::rename(credentials.with_extension("new"), &credentials).unwrap();
    };
    let settings = format!(
        "map-drives = ['R:={share}']\ndrive-credentials = 'drives.toml'\nlog-root-map = ['/shots=R:\\']"
    );
    fs::write(site.path("a.toml"), settings).unwrap();
    unmap();

    set_password("wrong-secret");
    let mut rig = Rig::at(site, &["--config", "a.toml"]);
    let refusal = rig.client.launch(&rig.frame("true")).unwrap_err();
    assert_has(refusal.message(), &format!("cannot connect R: ({share}): "));
    // A failed logon, or a wrong password.
    let codes = ["os error 1326)", "os error 86)"];
    assert!(codes.iter().any(|code| refusal.message().contains(code)), "{refusal:?}");
    set_password(&password);
    wait_until("the hold to end", || rig.client.own_host().holds.is_empty());

    assert_eq!(unmap(), 0);
    wait_until("the drive to come back", || Path::new(r"R:\").exists());

    // Each start of a service has no drives, and a scheduler launches as soon as it hears of it.
    rig.crash();
    assert_eq!(unmap(), 0);
    rig.restart();
    let folder = uuid::Uuid::new_v4().to_string();
    let frame = rig.send(logging_to(&rig, &format!("/shots/{folder}"), "env"));
    let report = rig.done(&frame);
    assert_eq!((exit(&report), attribute(&report, "log_error")), ((0, 0), ""));
    let log =
        fs::read_to_string(format!(r"{share}\{folder}\job.{}.rqlog", frame.frame_name)).unwrap();
    assert_has(&log, &format!(r"] CUE_LOG_PATH=R:\{folder}"));

    let shown = rig.site.output(&["config", "show", "--config", "a.toml"]).out;
    assert_has(&shown, "drives.toml");
    for text in [log, shown, rig.agent.log()] {
        assert!(!text.contains(&password) && !text.contains("wrong-secret"), "{text}");
    }
    rig.crash();
    fs::remove_dir_all(format!(r"R:\{folder}")).unwrap();
    unmap();
}
