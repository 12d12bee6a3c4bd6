//! Which account a process acts for.

use std::{
    io,
    os::windows::io::{AsRawHandle, OwnedHandle},
    ptr::{self, null_mut},
    slice,
};

use windows_sys::Win32::{
    Foundation::{HANDLE, LUID},
    Security::*,
    Storage::FileSystem::{READ_CONTROL, WRITE_DAC},
    System::{
        SystemServices::SE_GROUP_ENABLED,
        Threading::{GetCurrentProcess, OpenProcessToken, PROCESS_QUERY_LIMITED_INFORMATION},
    },
};

use super::{check, grant::grant, process::Handle, sid::Sid};

pub(crate) struct Token(pub(super) OwnedHandle);

impl Token {
    pub(crate) fn current() -> io::Result<Self> {
        Self::open(this_process(), TOKEN_QUERY)
    }

    pub(crate) fn of(process: &Handle) -> io::Result<Self> {
        Self::open(process.raw(), TOKEN_QUERY)
    }

    pub(crate) fn user(&self) -> io::Result<Sid> {
        let found = self.information(TokenUser)?;
        // SAFETY: for this class the buffer holds a `TOKEN_USER`, and the SID that it points to.
        unsafe { Sid::copy((*found.as_ptr().cast::<TOKEN_USER>()).User.Sid) }
    }

    /// Those that count. Administrators is among them only for an elevated process.
    pub(crate) fn groups(&self) -> io::Result<Vec<Sid>> {
        let found = self.information(TokenGroups)?;
        let list = found.as_ptr().cast::<TOKEN_GROUPS>();
        // SAFETY: for this class the buffer holds `GroupCount` entries, and the SIDs that they point to.
        unsafe {
            let first = (&raw const (*list).Groups).cast::<SID_AND_ATTRIBUTES>();
            let groups = slice::from_raw_parts(first, (*list).GroupCount as usize).iter();
            let enabled =
                groups.filter(|group| group.Attributes & SE_GROUP_ENABLED.cast_unsigned() != 0);
            enabled.map(|group| Sid::copy(group.Sid)).collect()
        }
    }

    pub(crate) fn is_system_or_admin(&self) -> bool {
        self.groups().into_iter().flatten().chain(self.user()).any(|sid| sid.is_system_or_admin())
    }

    /// Whether it has the right "Shut down the system", enabled or not.
    pub(crate) fn may_shut_down(&self) -> io::Result<bool> {
        let mut wanted = LUID::default();
        // SAFETY: the name is a constant, and `wanted` is there to be written.
        check(unsafe { LookupPrivilegeValueW(ptr::null(), SE_SHUTDOWN_NAME, &raw mut wanted) })?;
        let found = self.information(TokenPrivileges)?;
        let list = found.as_ptr().cast::<TOKEN_PRIVILEGES>();
        // SAFETY: for this class the buffer holds `PrivilegeCount` entries.
        let held = unsafe {
            let first = (&raw const (*list).Privileges).cast::<LUID_AND_ATTRIBUTES>();
            slice::from_raw_parts(first, (*list).PrivilegeCount as usize)
        };
        let parts = |id: LUID| (id.LowPart, id.HighPart);
        Ok(held.iter().any(|privilege| parts(privilege.Luid) == parts(wanted)))
    }

    pub(super) fn open(process: HANDLE, rights: u32) -> io::Result<Self> {
        let mut token = null_mut();
        // SAFETY: the process's handle is open, and the token's is new.
        unsafe {
            check(OpenProcessToken(process, rights, &raw mut token))?;
            super::own(token).map(Self)
        }
    }

    pub(super) fn information(&self, class: TOKEN_INFORMATION_CLASS) -> io::Result<Vec<u64>> {
        let (token, mut length) = (self.0.as_raw_handle(), 0);
        // SAFETY: with no buffer, it only says how long one must be.
        unsafe { GetTokenInformation(token, class, null_mut(), 0, &raw mut length) };
        let mut found = super::buffer(length);
        // SAFETY: `found` is that long.
        check(unsafe {
            GetTokenInformation(token, class, found.as_mut_ptr().cast(), length, &raw mut length)
        })?;
        Ok(found)
    }
}

/// Lets every account that has logged on ask who this process is, and do nothing else to it.
pub(crate) fn show_own_account() -> io::Result<()> {
    let authenticated_users = Sid("S-1-5-11".into());
    grant(this_process(), PROCESS_QUERY_LIMITED_INFORMATION, &authenticated_users)?;
    let token = Token::open(this_process(), READ_CONTROL | WRITE_DAC)?;
    grant(token.0.as_raw_handle(), TOKEN_QUERY, &authenticated_users)
}

/// For this process and its children, for good. Not having the privilege is no error.
pub(crate) fn remove_impersonation() -> io::Result<()> {
    let token = Token::open(this_process(), TOKEN_ADJUST_PRIVILEGES)?;
    let mut list = TOKEN_PRIVILEGES { PrivilegeCount: 1, ..Default::default() };
    list.Privileges[0].Attributes = SE_PRIVILEGE_REMOVED;
    // SAFETY: the name is a constant, the list has its one entry, and the old state is not asked for.
    unsafe {
        check(LookupPrivilegeValueW(
            ptr::null(),
            SE_IMPERSONATE_NAME,
            &raw mut list.Privileges[0].Luid,
        ))?;
        check(AdjustTokenPrivileges(
            token.0.as_raw_handle(),
            0,
            &raw const list,
            0,
            null_mut(),
            null_mut(),
        ))
    }
}

pub(super) fn this_process() -> HANDLE {
    // SAFETY: it returns a constant, which is never closed.
    unsafe { GetCurrentProcess() }
}
