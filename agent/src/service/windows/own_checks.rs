//! What `doctor` can learn only from the service: what its account may do, with its drives.

use std::{fs::File, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use framewarden_supervisor::host::{self, Audience, LoweredThread, QueryPipe};

use crate::{
    config::Settings,
    runtime::Agent,
    service::{Finding, Grade},
    text::printable,
};

const PIPE: &str = "framewarden-doctor";
/// A share that is down takes Windows about this long to give up on.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);

/// Answers administrators, on the calling thread and for as long as the service runs.
pub(super) fn serve(agent: impl Fn() -> Option<Arc<Agent>>) {
    let answer = || {
        // The agent is let go first, or a share that hangs would keep its state locked.
        let inputs = agent().map(|agent| {
            let has_gpus = !agent.table.read().gpus.is_empty();
            (agent.settings.get(), agent.host.machine.scratch_dir.clone(), has_gpus)
        });
        let found =
            inputs.map(|(settings, scratch, has_gpus)| check(&settings, &scratch, has_gpus));
        serde_json::to_string(&found).unwrap_or_default()
    };
    let Err(error) =
        QueryPipe::create(PIPE, Audience::Administrators).and_then(|it| it.serve(answer));
    tracing::warn!("`framewarden doctor` cannot check this account: {error}");
}

/// Asks the service, whose process is `pid`.
pub(super) fn ask(pid: u32) -> Result<Vec<Finding>> {
    let answer = QueryPipe::ask(PIPE, ANSWER_TIMEOUT).context("the service does not answer")?;
    ensure!(
        answer.server_pid == pid,
        "process {} answers in the service's place",
        answer.server_pid
    );
    let found: Vec<Finding> =
        serde_json::from_str(&answer.line).context("the service is not ready")?;
    Ok(found.into_iter().map(|(grade, text)| (grade, printable(&text))).collect())
}

fn check(settings: &Settings, scratch_dir: &Path, has_gpus: bool) -> Vec<Finding> {
    let mut findings = vec![writable(&settings.state_dir()), writable(scratch_dir)];
    findings.extend(settings.shares.log_root_map.iter().map(|root| writable(root.to())));
    findings.extend(open_to_frames(settings));
    if settings.reboot_command.is_some() && !host::may_shut_down().unwrap_or(true) {
        let why = "it cannot reboot; grant it \"Shut down the system\", and restart the service";
        findings.push((Grade::Warn, why.into()));
    }
    if has_gpus && let Err(cause) = host::gpu_memory_by_process() {
        let why = format!(
            "it cannot read frames' GPU memory: {cause}; run `framewarden service install`, or add \
             it to the group policy that sets the members of Performance Monitor Users"
        );
        findings.push((Grade::Warn, why));
    }
    findings
}

/// Tries, with a frame's rights, what no frame should be able to do.
fn open_to_frames(settings: &Settings) -> Vec<Finding> {
    let _lowered = match LoweredThread::new() {
        Ok(lowered) => lowered,
        Err(cause) => return vec![(Grade::Warn, format!("it cannot act as a frame: {cause}"))],
    };
    let state = settings.state_dir();
    let state = tempfile::tempfile_in(&state).ok().map(|_| {
        format!("frames can write to {}; put `state-dir` on a local NTFS disk", state.display())
    });
    let passwords = settings.shares.drive_credentials.iter().filter(|it| File::open(it).is_ok());
    let passwords = passwords.map(|path| {
        format!(
            "frames can read {}; keep it beside the settings, and run `framewarden service install`",
            path.display()
        )
    });
    state.into_iter().chain(passwords).map(|why| (Grade::Warn, why)).collect()
}

/// Frames' logs get folders of their own, which a share may allow where it allows no file.
fn writable(folder: &Path) -> Finding {
    let shown = folder.display();
    let nearest = folder.ancestors().find(|part| part.exists()).unwrap_or(folder);
    match tempfile::tempdir_in(nearest).and_then(|trial| tempfile::tempfile_in(&trial).map(drop)) {
        Ok(()) => (Grade::Ok, format!("it can write to {shown}")),
        Err(cause) => (
            Grade::Fail,
            format!("it cannot write to {shown}: {cause}; give it the right, or see `map-drives`"),
        ),
    }
}
