//! The installed executable. One that keepers are running cannot be replaced or removed, but it can
//! be renamed.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use framewarden_supervisor::host::{self, retry_while_in_use};

use super::Undo;
use crate::platform::program_dir;

pub(super) fn installed() -> PathBuf {
    program_dir().join("framewarden.exe")
}

/// Copies this program to beside the installed one. `None` if that is the same already.
pub(super) fn stage(undo: &mut Undo) -> Result<Option<PathBuf>> {
    // Not `fs::copy`, which would bring the Zone.Identifier stream of a download along.
    let own = env::current_exe().and_then(fs::read).context("cannot read this program")?;
    if fs::read(installed()).is_ok_and(|old| old == own) {
        return Ok(None);
    }
    let staged = installed().with_extension("new");
    undo.push(|| {
        // Each is usually gone, or still needed.
        let _ = fs::remove_file(installed().with_extension("new"));
        let _ = fs::remove_dir(program_dir());
        Ok(())
    });
    fs::create_dir_all(program_dir())
        .and_then(|()| fs::write(&staged, own))
        // From Git Bash they would be one user's, whose every program could then replace the service's.
        .and_then(|()| host::give_to_administrators(&program_dir()))
        .and_then(|()| host::give_to_administrators(&staged))
        .with_context(|| format!("cannot write {}", staged.display()))?;
    Ok(Some(staged))
}

pub(super) fn replace_with(staged: &Path, undo: &mut Undo) -> Result<()> {
    if installed().exists() {
        let old = move_aside()?;
        undo.push(move || rename(&old, &installed()));
    }
    rename(staged, &installed())?;
    undo.push(|| discard(&move_aside()?));
    Ok(())
}

/// One that is still in use is removed at the next upgrade.
pub(super) fn remove_old_versions() {
    for old in old_versions() {
        let _ = fs::remove_file(old);
    }
}

/// The folder stays if it has anything else, such as the files of Windows Installer's package.
pub(super) fn remove() -> Result<()> {
    // Under another name, or the removal at the next boot would take a later installation's.
    if installed().exists() {
        move_aside()?;
    }
    old_versions().try_for_each(|old| discard(&old))?;
    if fs::remove_dir(program_dir()).is_err() && old_versions().next().is_some() {
        let _ = host::remove_at_boot(&program_dir());
    }
    Ok(())
}

fn move_aside() -> Result<PathBuf> {
    let aside = installed().with_extension(format!("{:08x}.old", fastrand::u32(..)));
    rename(&installed(), &aside).map(|()| aside)
}

fn old_versions() -> impl Iterator<Item = PathBuf> {
    let files = fs::read_dir(program_dir()).into_iter().flatten().flatten();
    files.map(|entry| entry.path()).filter(|file| file.extension().is_some_and(|end| end == "old"))
}

/// Removes an executable now, or else at the next boot. This very process may be running it.
fn discard(path: &Path) -> Result<()> {
    retry_while_in_use(|| fs::remove_file(path))
        .or_else(|_: io::Error| host::remove_at_boot(path))
        .with_context(|| format!("cannot remove {}", path.display()))
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    retry_while_in_use(|| fs::rename(from, to))
        .with_context(|| format!("cannot rename {} to {}", from.display(), to.display()))
}
