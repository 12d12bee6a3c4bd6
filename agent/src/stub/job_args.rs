//! A job, from flags and a job file. Each flag is also a key of the file.

use std::{
    collections::BTreeMap,
    env,
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, ArgAction, Args, Command, ValueHint, builder::BoolishValueParser};
use framewarden_supervisor::{Account, Bytes};
use uuid::Uuid;

use super::{
    job::{Job, MAX_CHUNK, is_name_character, name},
    range::FrameRange,
    tokens,
};
use crate::{
    config::{containers, values},
    model::Resources,
    units::Cores,
};

#[derive(Args, Clone, Debug)]
pub(crate) struct JobArgs {
    /// The frames to run, as in 1-24, 1-99x2 or 1,5,9
    #[arg(long, value_name = "RANGE", default_value = "1", allow_hyphen_values = true)]
    frames: FrameRange,

    /// Each frame's memory limit, which doubles if it is outgrown [default: none, and a forecast]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<Bytes>,

    /// How many frames to give each command, which needs #FRAME_END# or #FRAMESPEC#
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CHUNK)))]
    chunk: u32,

    /// The file that each frame must write, as in out/shot.#ZFRAME#.exr
    #[arg(long, value_name = "PATTERN")]
    output: Option<String>,

    /// Go on although the first frames all fail alike
    #[arg(long, value_name = "BOOL", default_value = "false", default_missing_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    keep_going: bool,

    /// Cores to book for each frame
    #[arg(long, value_name = "N", default_value = "1")]
    cores: Cores,

    /// Whether the program uses every core that it is given, so that each frame is pinned to its own
    #[arg(long, value_name = "BOOL", default_value = "false", default_missing_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    threadable: bool,

    /// GPUs to book for each frame
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpus: u32,

    /// How often to retry a frame that fails; retries for memory are not counted
    #[arg(long, value_name = "N", default_value_t = 1)]
    retries: u32,

    /// Kill a frame that runs for longer than this
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    timeout: Option<Duration>,

    /// Kill a frame whose log is silent for longer than this
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    llu_timeout: Option<Duration>,

    /// The job's name [default: the job file's, or the program's]
    #[arg(long, value_parser = name)]
    name: Option<String>,

    /// Where logs go
    #[arg(long, value_name = "DIR", default_value = "framewarden-logs")]
    #[arg(value_hint = ValueHint::DirPath)]
    log_dir: PathBuf,

    /// Where frames start [default: the job file's directory, or this one]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    directory: Option<PathBuf>,

    /// A variable for the frames; without a value, it is copied from here
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,

    /// Run the frames in this Docker or Podman image
    #[arg(long, value_parser = containers::image_name)]
    image: Option<String>,

    /// Whom the job belongs to, for agents that switch user [default: you]
    #[arg(long, value_parser = values::word)]
    user: Option<String>,

    /// A program and its arguments, or one argument of shell text. #IFRAME# is the frame number
    #[arg(last = true)]
    command: Vec<String>,
}

impl JobArgs {
    pub(crate) fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    /// The variables that a job file has made the defaults of `command`.
    pub(crate) fn variables_of_file(command: &Command) -> Vec<(String, String)> {
        let env = command.get_arguments().filter(|arg| arg.get_id() == "env");
        env.flat_map(Arg::get_default_values)
            .filter_map(|text| variable(text.to_str()?).ok())
            .collect()
    }

    /// `--env` overrides one variable, where any other flag replaces all that its key has.
    pub(crate) fn keep_variables(&mut self, of_file: Vec<(String, String)>) {
        self.env.splice(..0, of_file);
    }

    pub(crate) fn into_job(self, file: Option<&Path>, resumes: bool) -> Result<Job> {
        let Some(program) = self.command.first().filter(|first| !first.trim().is_empty()) else {
            bail!("the job has no command; give one after `--`, or as `command` in a job file");
        };
        ensure!(!self.command.concat().contains('\0'), "the command has a NUL character in it");
        let program = Path::new(program.split_whitespace().next().unwrap_or_default());
        let default_name =
            file.unwrap_or(program).file_stem().unwrap_or_default().to_string_lossy();
        let default_name: String =
            default_name.chars().filter(is_name_character).take(64).collect();

        let folder = file.and_then(Path::parent).filter(|folder| *folder != Path::new(""));
        let directory = self.directory.as_deref().or(folder).unwrap_or(Path::new("."));
        let directory = absolute(directory)?;
        let name = self.name.or(name(&default_name).ok()).unwrap_or_else(|| "job".into());
        let has = |tokens: &[&str]| tokens::has_any(&self.command, tokens);
        ensure!(
            self.chunk == 1 || has(&tokens::OF_CHUNK) || !has(&tokens::OF_FIRST),
            "the command names only the first frame of each chunk; add #FRAME_END# or #FRAMESPEC#"
        );
        let log_dir = self.log_dir.to_string_lossy();
        ensure!(
            tokens::expand(&log_dir, "", &[]) == log_dir,
            "tokens are not filled in in log-dir, and so {log_dir} would be a folder's name"
        );
        let output = self.output.map(|pattern| output(&pattern, &directory, &self.frames));
        let mut env = BTreeMap::from_iter(self.env);
        // OpenCue's wrappers fail without these two.
        for (variable, default) in [("CUE_SHOW", "local"), ("CUE_SHOT", &name)] {
            env.entry(variable.into()).or_insert(env::var(variable).unwrap_or(default.into()));
        }
        Ok(Job {
            id: Uuid::new_v4().to_string(),
            log_name: name.clone(),
            name,
            fingerprint: fingerprint(&self.command, &directory, &env, self.image.as_deref()),
            resumes,
            log_dir: absolute(&self.log_dir)?,
            directory,
            skip: None,
            chunk: self.chunk,
            output: output.transpose()?,
            keeps_going: self.keep_going,
            command: self.command,
            frames: self.frames,
            needs: Resources {
                cores: self.cores,
                gpus: self.gpus,
                memory: self.memory.unwrap_or_default(),
            },
            is_threadable: self.threadable,
            retries: self.retries,
            timeout: self.timeout,
            llu_timeout: self.llu_timeout,
            env,
            image: self.image,
            user: self.user.unwrap_or_else(|| Account::current().name),
        })
    }
}

/// A hash of all that makes the images.
fn fingerprint(
    command: &[String],
    directory: &str,
    variables: &BTreeMap<String, String>,
    image: Option<&str>,
) -> String {
    let text = command.join(" ");
    let words =
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    // Shell text may take its scene from the caller's variables.
    let named: Vec<_> = words.filter_map(|name| env::var(name).ok()).collect();
    let what = serde_json::json!([command, directory, variables, image, named]).to_string();
    format!("{:016x}", Uuid::new_v5(&Uuid::NAMESPACE_OID, what.as_bytes()).as_u64_pair().0)
}

/// Relative to where the frames start, as the command's own paths are.
fn output(pattern: &str, directory: &str, frames: &FrameRange) -> Result<String> {
    let [one, other] = [1, 2].map(|number| tokens::expand(pattern, "", &[number]));
    ensure!(
        !one.contains('#') && (one != other || frames.numbers.len() == 1),
        "the output {pattern:?} must have #ZFRAME# or #IFRAME# where the frame's number goes, and no other #"
    );
    absolute(&Path::new(directory).join(values::in_home(Path::new(pattern))?))
}

fn absolute(path: &Path) -> Result<String> {
    let mut whole = path::absolute(values::in_home(path)?)
        .with_context(|| format!("cannot resolve {}", path.display()))?;
    // Only to be rid of `..`: other hosts may know a share by its link and not by its target.
    if let Some(climb) = whole.ancestors().find(|start| start.ends_with(".."))
        && let (Ok(real), Ok(rest)) = (climb.canonicalize(), whole.strip_prefix(climb))
    {
        whole = real.iter().chain(rest).collect();
    }
    let text = whole.to_str().with_context(|| format!("{} is not UTF-8", whole.display()))?;
    Ok(text.into())
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = match text.split_once('=') {
        Some((name, value)) => (name, with_callers_value(name, value)),
        None => (text, env::var(text).map_err(|_| "there is no such variable here to copy")?),
    };
    let is_usable = !name.is_empty() && name.trim() == name && !text.contains('\0');
    is_usable
        .then(|| (name.into(), value))
        .ok_or("expected NAME or NAME=VALUE, with no space around the name")
}

/// In a list such as `~/bin:$PATH`, no shell has filled anything in when it comes from a file.
fn with_callers_value(name: &str, list: &str) -> String {
    let separator = if cfg!(windows) { ";" } else { ":" };
    let own = [format!("${name}"), format!("${{{name}}}"), format!("%{name}%")];
    let fill = |part: &str| match values::in_home(Path::new(part)) {
        _ if own.iter().any(|own| own == part) => env::var(name).ok(),
        Ok(path) if part.starts_with("~/") => Some(path.to_string_lossy().into()),
        _ => Some(below_variable(part).unwrap_or_else(|| part.into())),
    };
    list.split(separator).filter_map(fill).collect::<Vec<_>>().join(separator)
}

/// A path such as `$HOME/bin`. A variable that is not set here may be the program's own, as `$HIP` is.
fn below_variable(path: &str) -> Option<String> {
    let (first, rest) = path.split_once('/')?;
    Some(format!("{}/{rest}", values::of_variable(first)?))
}

#[cfg(test)]
impl Job {
    pub(super) fn from_flags(flags: &[&str]) -> Self {
        use clap::FromArgMatches;
        let command = JobArgs::augment_args(Command::new("run").no_binary_name(true));
        JobArgs::from_arg_matches(&command.get_matches_from(flags))
            .unwrap()
            .into_job(None, false)
            .unwrap()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_is_safe_in_a_path_and_in_shell_text(text in "[ .aé_-]{0,4}[/\\\\$'; \0]?[.a]{0,2}") {
            if let Ok(name) = name(&text) {
                prop_assert!(!name.is_empty() && !name.starts_with('.'));
                prop_assert!(!name.contains(['/', '\\', '$', '\'', ';', ' ', '\0']));
            }
        }

        #[test]
        fn a_variable_is_split_at_its_first_equals_sign(name in "[A-Zé]{1,4}", value in "[= aé]{0,6}") {
            prop_assert_eq!(variable(&format!("{name}={value}")), Ok((name, value)));
        }
    }
}
