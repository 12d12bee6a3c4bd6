//! Between a `RunFrame` and what the agent and the supervisor keep of it.

use std::path::{Path, PathBuf};

use framewarden_proto::rqd::{RunFrame, run_frame::UidOptional};
use framewarden_supervisor::{Prolog, RunAs, Spec};

use super::{MEMORY_VARIABLE, environment, extension, loki};
use crate::{
    agent::Agent,
    api::{AGENT_VARIABLE, TOKEN_VARIABLE},
    config::{self, HardLimit},
    frames::{Key, LONGEST_NAME, Launch},
    net,
    platform::shell,
    text::excerpt,
    units::{Cores, positive_kib, signed_kib},
};

const COMMAND_SHOWN: usize = 1024;

/// Checks a request and works out what to run. The error says what is wrong with the request.
pub(super) fn read(agent: &Agent, frame: RunFrame) -> Result<(Launch, Spec), String> {
    check(&frame)?;
    let settings = agent.settings();
    let reserved = frame.environment.get(MEMORY_VARIABLE).and_then(|kib| kib.trim().parse().ok());
    let reserved_memory = reserved.and_then(positive_kib);
    let hard_limit = positive_kib(frame.hard_memory_limit);
    let is_enforced = settings.hard_limit == HardLimit::Enforce
        || frame.attributes.get(extension::HARD_LIMIT).is_some_and(|how| how == extension::ENFORCE);

    let launch = Launch {
        log_path: log_path(&frame.log_dir, &frame.job_name, &frame.frame_name),
        key: Key {
            resource_id: frame.resource_id,
            frame_id: frame.frame_id,
            start_time: frame.start_time,
        },
        job_id: frame.job_id,
        job_name: frame.job_name,
        layer_id: frame.layer_id,
        frame_name: frame.frame_name,
        user_name: frame.user_name,
        show: frame.show,
        shot: frame.shot,
        command: excerpt(&frame.command, COMMAND_SHOWN),
        cores: Cores::from_hundredths(frame.num_cores).unwrap_or_default(),
        gpus: frame.num_gpus.max(0).unsigned_abs(),
        token: uuid::Uuid::new_v4().simple().to_string(),
        reserved_memory,
        soft_limit: positive_kib(frame.soft_memory_limit),
        hard_limit,
        // Cuebot can reserve more than the limit that it derived from the layer's minimum.
        enforced_limit: hard_limit.max(reserved_memory).filter(|_| is_enforced),
        ignore_nimby: frame.ignore_nimby,
        host_name: agent.name(),
        memory_exit: settings.frames.memory_exit,
        free_retry_within_reservation: settings.protection.free_retry_within_reservation,
        loki_url: Some(frame.loki_url).filter(|url| !url.is_empty()),
        exit_rules: settings.frames.exit_rules.clone(),
        ..Launch::default()
    };

    let frames = &settings.frames;
    let mut spec = Spec::new(&frames.shell, &launch.log_path);
    spec.env = environment::build(&launch, frames, frame.environment);
    // The Python RQD does this on Windows alone.
    let number = spec.env.get("CUE_IFRAME").cloned().filter(|_| cfg!(windows));
    set_command(
        &mut spec,
        number.into_iter().fold(frame.command, |text, number| text.replace("%{frame}", &number)),
    );
    spec.env.insert(AGENT_VARIABLE.into(), net::from_this_host(agent.listening).to_string());
    spec.env.extend(settings.tls.towards_self().anonymous().variables());
    spec.env.insert(TOKEN_VARIABLE.into(), launch.token.clone());
    spec.prolog = settings.hooks.prolog.clone().map(|text| {
        Prolog::new(&frames.shell, shell::args(&frames.shell, text), settings.hooks.prolog_timeout)
    });
    let directory = frame.attributes.get(extension::DIRECTORY).map(PathBuf::from);
    spec.directory = directory.unwrap_or_else(|| agent.machine.scratch_dir.clone());
    if settings.run_as == config::RunAs::Job {
        spec.run_as =
            RunAs::User { name: launch.user_name.clone(), fallback: frames.fallback_user.clone() };
    }
    spec.log.timestamps = frames.timestamps;
    spec.log.old_logs = frames.old_logs;
    spec.log.patience = settings.hooks.prolog_timeout;
    spec.log.limit = frames.log_limit;
    spec.log.tail_lines = if frames.exit_rules.is_empty() { 0 } else { frames.exit_rule_lines };
    spec.log.umask = frames.log_umask;
    spec.memory_limit = launch.enforced_limit;
    spec.grace = frames.kill_grace;
    spec.hung_after = settings.protection.hung_after;
    spec.tethered = settings.tethered;
    Ok((launch, spec))
}

/// The request again, with the environment that the frame really got.
pub(super) fn write(launch: &Launch, spec: Spec, pid: Option<u32>) -> RunFrame {
    RunFrame {
        resource_id: launch.key.resource_id.clone(),
        frame_id: launch.key.frame_id.clone(),
        start_time: launch.key.start_time,
        job_id: launch.job_id.clone(),
        job_name: launch.job_name.clone(),
        layer_id: launch.layer_id.clone(),
        frame_name: launch.frame_name.clone(),
        user_name: launch.user_name.clone(),
        show: launch.show.clone(),
        shot: launch.shot.clone(),
        command: command_of(&spec).into(),
        log_dir: launch.log_path.parent().unwrap_or(Path::new("")).to_string_lossy().into(),
        frame_temp_dir: spec.directory.to_string_lossy().into(),
        num_cores: launch.cores.hundredths(),
        num_gpus: launch.gpus.cast_signed(),
        ignore_nimby: launch.ignore_nimby,
        soft_memory_limit: launch.soft_limit.map_or(0, signed_kib),
        hard_memory_limit: launch.hard_limit.map_or(0, signed_kib),
        pid: pid.unwrap_or(0).cast_signed(),
        environment: spec.env,
        loki_url: launch.loki_url.clone().unwrap_or_default(),
        ..RunFrame::default()
    }
}

/// Clients work this out for themselves, so it cannot change.
pub(crate) fn log_path(log_dir: &str, job_name: &str, frame_name: &str) -> PathBuf {
    Path::new(log_dir).join(format!("{job_name}.{frame_name}.rqlog"))
}

pub(super) fn command_of(spec: &Spec) -> &str {
    spec.script.as_ref().or(spec.args.last()).map_or("", String::as_str)
}

/// Shell text goes to the shell in `spec.program`; a script goes to its own interpreter.
fn set_command(spec: &mut Spec, command: String) {
    let shebang = command.strip_prefix("#!").and_then(|rest| rest.lines().next()).map(str::trim);
    if let Some(line) = shebang.filter(|line| !line.is_empty()) {
        // As the kernel reads it: the interpreter, and at most one argument.
        let (interpreter, argument) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        spec.program = interpreter.into();
        spec.args.extend(Some(argument.trim().to_owned()).filter(|word| !word.is_empty()));
        spec.script = Some(command);
    } else {
        shell::set_text(spec, command);
    }
}

fn check(frame: &RunFrame) -> Result<(), String> {
    let names = [
        ("frame_id", &frame.frame_id),
        ("resource_id", &frame.resource_id),
        ("job_id", &frame.job_id),
        ("layer_id", &frame.layer_id),
        ("job_name", &frame.job_name),
        ("frame_name", &frame.frame_name),
        ("user_name", &frame.user_name),
        ("show", &frame.show),
        ("shot", &frame.shot),
    ];
    if let Some((field, _)) = names.iter().find(|(_, name)| name.len() > LONGEST_NAME) {
        return Err(format!("{field} is longer than {LONGEST_NAME} bytes"));
    }
    let mut texts =
        names.into_iter().chain([("command", &frame.command), ("log_dir", &frame.log_dir)]);
    if let Some((field, _)) = texts.find(|(_, text)| text.contains('\0')) {
        return Err(format!("{field} has a NUL character in it"));
    }
    if frame.frame_id.is_empty() {
        return Err("frame_id is empty, so nothing could ever kill this frame".into());
    }
    for (field, name) in [("job_name", &frame.job_name), ("frame_name", &frame.frame_name)] {
        if name.contains(['/', '\\']) {
            return Err(format!("{field} {name:?} has a slash, so its log would leave log_dir"));
        }
        if let Some(odd) = name.chars().find(|c| cfg!(windows) && r#":*?"<>|"#.contains(*c)) {
            return Err(format!(
                "{field} {name:?} has {odd:?}, which Windows allows in no file's name"
            ));
        }
    }
    if !frame.loki_url.is_empty() {
        loki::check(&frame.loki_url)?;
    }
    if !Path::new(&frame.log_dir).is_absolute() || frame.log_dir.len() > 4096 {
        return Err(format!("log_dir {:?} is not an absolute path", excerpt(&frame.log_dir, 200)));
    }
    if frame.num_cores <= 0 {
        return Err(format!(
            "num_cores is {}; the least is 1, a hundredth of a core",
            frame.num_cores
        ));
    }
    if let Some(UidOptional::Uid(uid @ ..=0)) = frame.uid_optional {
        return Err(format!("uid is {uid}, and frames are not run for root"));
    }
    let is_unusable = |(name, value): &(&String, &String)| {
        name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
    };
    match frame.environment.iter().find(is_unusable) {
        Some((name, _)) => Err(format!(
            "variable {:?} cannot be set: a name may not be empty or hold \"=\", and nothing may hold NUL",
            excerpt(name, 200)
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_shebang_names_the_interpreter_and_one_argument() {
        let mut spec = Spec::new("/bin/sh", "log");
        set_command(&mut spec, "#! /usr/bin/env -S bash -e\r\ntrue".into());
        assert_eq!(spec.program, Path::new("/usr/bin/env"));
        assert_eq!(spec.args, ["-S bash -e"]);
        assert!(command_of(&spec).ends_with("\ntrue"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_first_line_gives_a_program_and_loses_no_text(text in "(#!)?[ \t\r\n/aé]{0,12}") {
            let mut spec = Spec::new("/bin/sh", "log");
            set_command(&mut spec, text.clone());
            prop_assert!(!spec.program.as_os_str().is_empty());
            prop_assert_eq!(command_of(&spec), text);
        }
    }
}
