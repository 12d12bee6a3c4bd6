//! Starting a program in a child that borrows this process's memory until then, as `vfork` does.
//!
//! `fork` would copy the keeper's page tables, and then each page that either side writes.
//! `posix_spawn` does not, but cannot join a cgroup or become another user.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, OsStr, c_char},
    io, iter,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
};

use nix::{
    errno::Errno,
    libc,
    sched::{self, CloneFlags},
    sys::wait::waitpid,
};

/// For a command whose environment has none, as in glibc.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// What runs a file that the kernel cannot, such as a script without `#!`.
const SHELL: &CStr = c"/bin/sh";
/// Several times what a child of a debug build takes.
const STACK_SIZE: usize = 64 << 10;

/// A command's program, words and variables, in the kernel's form.
pub(super) struct Program {
    /// Where it may be, in the order of its `PATH`.
    places: Vec<CString>,
    words: Vec<CString>,
    variables: Vec<CString>,
}

impl Program {
    pub(super) fn new<'a>(
        name: &'a OsStr,
        args: impl IntoIterator<Item = &'a OsStr>,
        variables: &BTreeMap<&OsStr, &OsStr>,
    ) -> io::Result<Self> {
        let places = if name.is_empty() || name.as_bytes().contains(&b'/') {
            vec![text(&[name])?]
        } else {
            let path = variables.get(OsStr::new("PATH")).copied();
            let folders = std::env::split_paths(path.unwrap_or(DEFAULT_PATH.as_ref()));
            let place = |folder: &Path| text(&[folder.join(name).as_ref()]);
            folders.map(|folder| place(&folder)).collect::<Result<_, _>>()?
        };
        let words = iter::once(name).chain(args).map(|word| text(&[word]));
        let variables = variables.iter().map(|(name, value)| text(&[name, "=".as_ref(), value]));
        Ok(Self {
            places,
            words: words.collect::<Result<_, _>>()?,
            variables: variables.collect::<Result<_, _>>()?,
        })
    }

    /// Has a child call `set_up` and become the program. Returns its pid, once it has.
    ///
    /// # Safety
    /// `set_up` may only make system calls. It runs beside this process's other threads and can be
    /// killed at any moment, so it must neither allocate nor take a lock.
    pub(super) unsafe fn start<E: From<Errno>>(
        &self,
        set_up: impl Fn() -> Result<(), E>,
    ) -> Result<u32, E> {
        let variables = pointers(self.variables.iter().map(CString::as_c_str));
        let mut words = pointers([SHELL].into_iter().chain(self.words.iter().map(|word| &**word)));
        // On the heap, which is given back. This thread's own stack would keep the pages all night.
        let mut stack = vec![0; STACK_SIZE];
        let mut failure = None;
        let child = Box::new(|| {
            failure =
                Some(set_up().err().unwrap_or_else(|| self.exec(&mut words, &variables).into()));
            1
        });
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: this thread sleeps until the child has done with the stack and with all that it
        // borrows. The rest is the caller's promise.
        let pid = unsafe { sched::clone(child, &mut stack, flags, Some(libc::SIGCHLD)) }?;
        let Some(failure) = failure else { return Ok(pid.as_raw().cast_unsigned()) };
        let _ = waitpid(pid, None);
        Err(failure)
    }

    /// As `execvp`, which would search this process's `PATH`. `words` has [`SHELL`] before the program's.
    fn exec(&self, words: &mut [*const c_char], variables: &[*const c_char]) -> Errno {
        let exec = |file: &CStr, words: &[*const c_char]| {
            // SAFETY: both lists end with a null pointer, and point to strings that `self` owns.
            unsafe { libc::execve(file.as_ptr(), words.as_ptr(), variables.as_ptr()) };
            Errno::last()
        };
        let mut failure = Errno::ENOENT;
        for place in &self.places {
            match exec(place, &words[1..]) {
                Errno::ENOEXEC => {
                    words[1] = place.as_ptr();
                    return exec(SHELL, words);
                }
                // A later place may have it. If none does, a refusal says the most.
                cause @ (Errno::EACCES
                | Errno::ENOENT
                | Errno::ENOTDIR
                | Errno::ESTALE
                | Errno::ENODEV
                | Errno::ETIMEDOUT) => {
                    failure = if failure == Errno::EACCES { failure } else { cause };
                }
                cause => return cause,
            }
        }
        failure
    }
}

fn text(parts: &[&OsStr]) -> io::Result<CString> {
    let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.len()).sum::<usize>() + 1);
    parts.iter().for_each(|part| bytes.extend_from_slice(part.as_bytes()));
    CString::new(bytes).map_err(|_| io::Error::other("its command or a variable has a NUL byte"))
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([ptr::null()]).collect()
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, Permissions},
        os::unix::fs::PermissionsExt,
        process::Command,
    };

    use nix::{sys::wait::WaitStatus, unistd::Pid};

    use super::*;

    /// The exit code of `tool 7`, with each of `files` in a folder of its `PATH`.
    fn run(files: &[(u32, &str)]) -> Result<i32, Errno> {
        let top = tempfile::tempdir().unwrap();
        let mut path = vec![top.path().join("missing")];
        for (index, (mode, text)) in files.iter().enumerate() {
            let folder = top.path().join(index.to_string());
            fs::create_dir(&folder).unwrap();
            // By another process, since a child of another test could hold it open for writing.
            let write = ["-c", "printf %s \"$0\" >tool", text];
            Command::new("sh").args(write).current_dir(&folder).status().unwrap();
            fs::set_permissions(folder.join("tool"), Permissions::from_mode(*mode)).unwrap();
            path.push(folder);
        }
        let path = std::env::join_paths(path).unwrap();
        let variables = [("PATH".as_ref(), &*path), ("MORE".as_ref(), "1".as_ref())].into();
        let program = Program::new("tool".as_ref(), ["7".as_ref()], &variables).unwrap();
        // SAFETY: the closure does nothing.
        let pid = unsafe { program.start(|| Ok::<_, Errno>(())) }?;
        match waitpid(Pid::from_raw(pid.cast_signed()), None).unwrap() {
            WaitStatus::Exited(_, code) => Ok(code),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_program_is_found_as_a_shell_finds_it() {
        let (script, bare) = ("#!/bin/sh\nexit $1", "exit $(($1 + MORE))");
        assert_eq!(run(&[(0o755, script), (0o755, bare)]), Ok(7));
        assert_eq!(run(&[(0o644, script), (0o755, bare)]), Ok(8));
        assert_eq!(run(&[(0o644, script), (0o755, "#!/missing")]), Err(Errno::EACCES));
        assert_eq!(run(&[]), Err(Errno::ENOENT));
    }

    #[test]
    fn a_word_with_a_nul_is_refused() {
        assert!(Program::new("echo".as_ref(), ["a\0b".as_ref()], &BTreeMap::new()).is_err());
    }
}
