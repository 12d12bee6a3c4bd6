//! Starting a process, contained and unprivileged before its first instruction.

#[cfg(unix)]
mod exec;
#[cfg(unix)]
mod namespaces;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
#[cfg(unix)]
mod rlimits;

use std::{
    borrow::Cow,
    ffi::{OsStr, OsString},
    io::{self, PipeWriter},
    sync::Arc,
};

use crate::{
    Account, Exit, Prolog, Spec,
    containment::{Enclosure, MARKER},
    image,
    store::AttemptDir,
    temp_dir::{self, TempDir},
};

#[cfg(windows)]
pub(super) use os::failure_behind;
pub(super) use os::{
    Child, PassedFile, Spawn, pipe_inode, reap, replace_umask, usual_oom_score_adj,
};

/// Whether [`surroundings`] may move its thread to other namespaces.
pub(super) fn sets_apart(spec: &Spec) -> bool {
    os::Namespaces::new(spec).may_move_thread()
}

/// Returns what must precede the first spawn, for the thread that will spawn. It may wait for a disk.
pub(super) fn surroundings(
    spec: &Spec,
    temp_dir: Option<TempDir>,
    account: Account,
) -> impl FnOnce() -> Result<(), String> + use<> {
    let namespaces = os::Namespaces::new(spec);
    move || {
        let entered = namespaces.enter();
        entered.map_err(|cause| format!("cannot set shared memory and GPUs apart: {cause}"))?;
        let created = temp_dir.map_or(Ok(()), |temp_dir| temp_dir.create(&account));
        created.map_err(|error| error.to_string())
    }
}

pub(super) fn prolog(
    context: &Context<'_>,
    prolog: &Prolog,
    output: PipeWriter,
    extra_env: &[(OsString, OsString)],
) -> io::Result<Spawn> {
    let variables = variables(context, extra_env);
    Spawn::prepare(context, &prolog.program, &prolog.args, variables, None, output)
}

pub(super) fn command(
    context: &Context<'_>,
    output: PipeWriter,
    extra_env: &[(OsString, OsString)],
) -> io::Result<Spawn> {
    let spec = context.spec;
    // `cmd.exe` goes by the extension, and nothing else minds it.
    let script =
        spec.script.as_ref().map(|text| PassedFile::new(context.dir.path(), "script.cmd", text));
    let variables = variables(context, extra_env);
    Spawn::prepare(context, &spec.program, &spec.args, variables, script.transpose()?, output)
}

/// Each overrides those before it.
type Variables<'a> = Vec<(&'a OsStr, Cow<'a, OsStr>)>;

fn variables<'a>(context: &'a Context<'_>, extra: &'a [(OsString, OsString)]) -> Variables<'a> {
    let text = |(name, value): (&'a String, &'a String)| (name.as_ref(), OsStr::new(value).into());
    let of_image = context.image.iter().flat_map(image::Started::variables);
    let mut all: Variables<'a> = of_image.map(text).collect();
    let of_account = os::account_variables(&context.account);
    all.extend(of_account.map(|(name, value)| (name.as_ref(), value.into())));
    if let Some(temp_dir) = &context.temp_dir {
        let path = || temp_dir.path().into_os_string().into();
        all.extend(temp_dir::VARIABLES.map(|name| (name.as_ref(), path())));
    }
    all.extend(context.spec.env.iter().map(text));
    all.extend(extra.iter().map(|(name, value)| (&**name, value.into())));
    all.push((MARKER.as_ref(), OsStr::new(context.marker).into()));
    all
}

/// What the prolog and the command have in common.
pub(in crate::keeper) struct Context<'a> {
    pub(in crate::keeper) spec: &'a Spec,
    pub(in crate::keeper) dir: &'a AttemptDir,
    pub(in crate::keeper) marker: &'a str,
    pub(in crate::keeper) account: Account,
    pub(in crate::keeper) enclosure: Arc<dyn Enclosure>,
    pub(in crate::keeper) temp_dir: Option<TempDir>,
    /// Once its container runs.
    pub(in crate::keeper) image: Option<image::Started>,
    /// What the tree's processes have now, and the next one starts with.
    pub(in crate::keeper) oom_score_adj: i32,
    #[cfg_attr(windows, expect(dead_code, reason = "Windows has no umask"))]
    pub(in crate::keeper) umask: u32,
}

/// What came of reaping.
pub(in crate::keeper) struct Reaped {
    pub(in crate::keeper) leader_exit: Option<Exit>,
    pub(in crate::keeper) has_children: bool,
}
