//! Integrity levels, by which Windows ranks the processes of one account. A service is High, and a
//! program in an ordinary prompt is Medium. A process can lower its level, and never raise it.

use std::{
    fs::File,
    io,
    os::windows::{fs::OpenOptionsExt, io::AsRawHandle},
    path::Path,
    ptr::{self, null_mut},
};

use windows_sys::Win32::{
    Foundation::HANDLE,
    Security::{Authorization::*, *},
    Storage::FileSystem::{FILE_FLAG_BACKUP_SEMANTICS, READ_CONTROL, WRITE_OWNER},
    System::SystemServices::{SE_GROUP_INTEGRITY, SECURITY_MANDATORY_HIGH_RID},
};

use super::{
    check, check_code,
    process::{Handle, Thread},
    security::Descriptor,
    sid::Sid,
    size,
    token::{Token, this_process},
};

const MEDIUM: &str = "S-1-16-8192";
const TO_LOWER: u32 = TOKEN_ADJUST_DEFAULT | WRITE_OWNER;

/// What a process that is not elevated may do with a thing, where its account may do anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Label {
    /// Anything.
    Open,
    /// Read and run.
    ReadOnly,
    /// Nothing.
    Closed,
}

impl Label {
    /// In the security descriptor definition language.
    pub(super) fn text(self, is_inherited: bool) -> String {
        let (denied, level) = match self {
            Self::Open => ("NW", "ME"),
            Self::ReadOnly => ("NW", "HI"),
            Self::Closed => ("NWNRNX", "HI"),
        };
        format!("S:(ML;{};{denied};;;{level})", if is_inherited { "OICI" } else { "" })
    }

    /// Labels a file, or a directory and whatever in it has no label of its own.
    pub fn apply_to(self, path: &Path) -> io::Result<()> {
        let whole = Descriptor::parse(&self.text(path.is_dir()))?;
        let file = (File::options().access_mode(READ_CONTROL | WRITE_OWNER))
            .custom_flags(FILE_FLAG_BACKUP_SEMANTICS)
            .open(path)?;
        let (mut list, mut present, mut defaulted) = (null_mut(), 0, 0);
        // SAFETY: `list` lies in the descriptor, the file is open, and the other parts may be null.
        unsafe {
            check(GetSecurityDescriptorSacl(
                whole.raw(),
                &raw mut present,
                &raw mut list,
                &raw mut defaulted,
            ))?;
            check_code(SetSecurityInfo(
                file.as_raw_handle(),
                SE_FILE_OBJECT,
                LABEL_SECURITY_INFORMATION,
                null_mut(),
                null_mut(),
                ptr::null(),
                list,
            ))
        }
    }

    fn apply_to_object(self, object: HANDLE) -> io::Result<()> {
        let whole = Descriptor::parse(&self.text(false))?;
        // SAFETY: the handle is open, and the descriptor outlives the call.
        check(unsafe { SetKernelObjectSecurity(object, LABEL_SECURITY_INFORMATION, whole.raw()) })
    }
}

/// Whether this process is High or above.
pub fn is_elevated() -> bool {
    Token::current().is_ok_and(|own| own.is_elevated())
}

/// Keeps processes that are not elevated from ending this one. Windows already keeps them from
/// reading or changing it.
pub fn close_own_process() -> io::Result<()> {
    Label::Closed.apply_to_object(this_process())
}

/// Lowers a process that has yet to run, and so all that it will start.
pub(crate) fn lower_process(process: &Handle, thread: &Thread) -> io::Result<()> {
    Token::open(process.raw(), TO_LOWER)?.lower()?;
    // These were labelled at the old level, and the process could not open its own.
    [process.raw(), thread.raw()]
        .into_iter()
        .try_for_each(|object| Label::Open.apply_to_object(object))
}

/// While this exists, the thread that made it opens only what a lowered process could.
pub struct LoweredThread(std::marker::PhantomData<*const ()>);

impl LoweredThread {
    /// This takes no privilege, since the account stays the same.
    pub fn new() -> io::Result<Self> {
        let own = Token::open(this_process(), TOKEN_DUPLICATE)?;
        let rights = TO_LOWER | TOKEN_IMPERSONATE | TOKEN_QUERY;
        let mut copy = null_mut();
        // SAFETY: the token is open, the attributes are optional, and the copy's handle is new.
        let copy = unsafe {
            check(DuplicateTokenEx(
                own.0.as_raw_handle(),
                rights,
                ptr::null(),
                SecurityImpersonation,
                TokenImpersonation,
                &raw mut copy,
            ))?;
            Token(super::own(copy)?)
        };
        copy.lower()?;
        // SAFETY: the token is open, and the thread takes a reference of its own.
        check(unsafe { ImpersonateLoggedOnUser(copy.0.as_raw_handle()) })?;
        Ok(Self(std::marker::PhantomData))
    }
}

impl Drop for LoweredThread {
    fn drop(&mut self) {
        // SAFETY: the call takes no arguments.
        unsafe { RevertToSelf() };
    }
}

impl Token {
    pub(crate) fn level(&self) -> io::Result<u32> {
        let found = self.information(TokenIntegrityLevel)?;
        // SAFETY: for this class the buffer holds a label, and the SID that it points to.
        let level =
            unsafe { Sid::copy((*found.as_ptr().cast::<TOKEN_MANDATORY_LABEL>()).Label.Sid) };
        Ok(level?.relative_id())
    }

    pub(crate) fn is_elevated(&self) -> bool {
        self.level().is_ok_and(|level| level >= SECURITY_MANDATORY_HIGH_RID.cast_unsigned())
    }

    fn lower(&self) -> io::Result<()> {
        let medium = Sid(MEDIUM.into()).parse()?;
        let label = TOKEN_MANDATORY_LABEL {
            Label: SID_AND_ATTRIBUTES {
                Sid: medium.0,
                Attributes: SE_GROUP_INTEGRITY.cast_unsigned(),
            },
        };
        let (token, from) = (self.0.as_raw_handle(), (&raw const label).cast());
        // SAFETY: the token is open, the class is that of `label`, and its SID outlives the call.
        check(unsafe { SetTokenInformation(token, TokenIntegrityLevel, from, size(&label)) })?;
        Label::Open.apply_to_object(token)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::windows::process::CommandExt, process::Command};

    use super::*;
    use crate::win32::process::CREATE_SUSPENDED;

    /// A folder with each label, and in it a file from before that and one from after.
    fn labelled_files(label: Label) -> (tempfile::TempDir, [std::path::PathBuf; 2]) {
        let dir = tempfile::tempdir().unwrap();
        let files = ["before", "after"].map(|name| dir.path().join(name));
        fs::write(&files[0], "").unwrap();
        label.apply_to(dir.path()).unwrap();
        fs::write(&files[1], "").unwrap();
        (dir, files)
    }

    const RIGHTS: [(Label, [bool; 2]); 3] = [
        (Label::Open, [true, true]),
        (Label::ReadOnly, [true, false]),
        (Label::Closed, [false; 2]),
    ];

    #[test]
    #[ignore = "Wine has one integrity level"]
    fn a_lowered_thread_reads_and_writes_what_the_label_allows() {
        for (label, rights) in RIGHTS {
            let (_dir, files) = labelled_files(label);
            for file in files {
                let may = || [fs::read(&file).is_ok(), fs::write(&file, "").is_ok()];
                assert_eq!(
                    LoweredThread::new().map(|_lowered| may()).unwrap(),
                    rights,
                    "{label:?}"
                );
                assert_eq!(may(), [true; 2]);
            }
        }
    }

    #[test]
    #[ignore = "Wine has one integrity level"]
    fn so_do_the_children_of_a_lowered_process() {
        for (label, rights) in RIGHTS {
            let (_dir, [file, _]) = labelled_files(label);
            let may = ["type", "copy /y NUL"].map(|action| {
                let mut command = Command::new("cmd");
                command.raw_arg(format!(r#"/c cmd /c {action} "{}""#, file.display()));
                let mut child = command.creation_flags(CREATE_SUSPENDED).spawn().unwrap();
                let process = Handle::of_child(&child).unwrap();
                let thread = process.first_thread().unwrap();
                lower_process(&process, &thread).unwrap();
                thread.resume().unwrap();
                child.wait().unwrap().success()
            });
            assert_eq!(may, rights, "{label:?}");
        }
    }
}
