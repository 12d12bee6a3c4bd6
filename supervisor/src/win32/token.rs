//! Accounts, and which of them a process acts for.

use std::{
    fmt, io,
    os::windows::io::{AsRawHandle, OwnedHandle},
    ptr::{self, null_mut},
    slice,
};

use windows_sys::Win32::{
    Foundation::HANDLE,
    Security::{
        Authorization::{ConvertSidToStringSidW, ConvertStringSidToSidW},
        *,
    },
    Storage::FileSystem::{READ_CONTROL, WRITE_DAC},
    System::{
        SystemServices::SE_GROUP_ENABLED,
        Threading::{GetCurrentProcess, OpenProcessToken, PROCESS_QUERY_LIMITED_INFORMATION},
    },
};

use super::{
    check, narrow,
    process::Handle,
    security::{self, Local},
    size, wide,
};

/// As in `S-1-5-18`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sid(String);

impl Sid {
    /// A SID's own text is taken too.
    pub(crate) fn by_name(name: &str) -> io::Result<Self> {
        if name.starts_with("S-1-") {
            // SAFETY: what parses is a valid SID.
            return unsafe { Self::copy(Self(name.into()).parse()?.0) };
        }
        let (name, mut sid, mut domain) =
            (wide(name), super::buffer(SECURITY_MAX_SID_SIZE), [0; 256]);
        let (mut sid_length, mut domain_length, mut kind) = (size(&sid[..]), 256, 0);
        // SAFETY: each buffer is as long as Windows is told, and holds a SID once the call succeeds.
        unsafe {
            check(LookupAccountNameW(
                ptr::null(),
                name.as_ptr(),
                sid.as_mut_ptr().cast(),
                &raw mut sid_length,
                domain.as_mut_ptr(),
                &raw mut domain_length,
                &raw mut kind,
            ))?;
            Self::copy(sid.as_mut_ptr().cast())
        }
    }

    /// Its domain and its name. This may wait on a domain controller.
    pub(crate) fn name(&self) -> io::Result<(String, String)> {
        let (sid, mut name, mut domain) = (self.parse()?, [0; 257], [0; 257]);
        let (mut name_length, mut domain_length, mut kind) = (257, 257, 0);
        // SAFETY: the SID is valid, and each buffer is as long as Windows is told.
        check(unsafe {
            LookupAccountSidW(
                ptr::null(),
                sid.0,
                name.as_mut_ptr(),
                &raw mut name_length,
                domain.as_mut_ptr(),
                &raw mut domain_length,
                &raw mut kind,
            )
        })?;
        Ok((narrow(&domain), narrow(&name)))
    }

    /// Its last number, which tells it from the others of its domain only.
    pub(crate) fn relative_id(&self) -> u32 {
        self.0.rsplit('-').next().and_then(|last| last.parse().ok()).unwrap_or(u32::MAX)
    }

    /// The system, or the group of administrators.
    pub(crate) fn is_almighty(&self) -> bool {
        ["S-1-5-18", "S-1-5-32-544"].contains(&&*self.0)
    }

    /// # Safety
    /// `sid` must be null or point to a valid SID.
    pub(super) unsafe fn copy(sid: PSID) -> io::Result<Self> {
        let mut text = Local::<u16>(null_mut());
        // SAFETY: Windows refuses a null SID. Otherwise `text` is a string that ends with NUL.
        unsafe {
            check(ConvertSidToStringSidW(sid, &raw mut text.0))?;
            let length = (0..).take_while(|at| *text.0.add(*at) != 0).count();
            Ok(Self(narrow(slice::from_raw_parts(text.0, length))))
        }
    }

    pub(super) fn parse(&self) -> io::Result<Local> {
        let (text, mut sid) = (wide(&self.0), Local(null_mut()));
        // SAFETY: the text ends with NUL, and `sid` takes over what is allocated.
        check(unsafe { ConvertStringSidToSidW(text.as_ptr(), &raw mut sid.0) }).map(|()| sid)
    }
}

impl fmt::Display for Sid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) struct Token(OwnedHandle);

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

    pub(crate) fn is_almighty(&self) -> bool {
        self.groups().into_iter().flatten().chain(self.user()).any(|sid| sid.is_almighty())
    }

    fn open(process: HANDLE, rights: u32) -> io::Result<Self> {
        let mut token = null_mut();
        // SAFETY: the process's handle is open, and the token's is new.
        unsafe {
            check(OpenProcessToken(process, rights, &raw mut token))?;
            super::own(token).map(Self)
        }
    }

    fn information(&self, class: TOKEN_INFORMATION_CLASS) -> io::Result<Vec<u64>> {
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
    security::grant(this_process(), PROCESS_QUERY_LIMITED_INFORMATION, &authenticated_users)?;
    let token = Token::open(this_process(), READ_CONTROL | WRITE_DAC)?;
    security::grant(token.0.as_raw_handle(), TOKEN_QUERY, &authenticated_users)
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

fn this_process() -> HANDLE {
    // SAFETY: it returns a constant, which is never closed.
    unsafe { GetCurrentProcess() }
}
