//! Who owns a thing, and who may use it.

use std::{
    io,
    os::windows::io::AsRawHandle,
    path::Path,
    ptr::{self, null_mut},
};

use windows_sys::Win32::{
    Security::{Authorization::*, *},
    Storage::FileSystem::CreateDirectoryW,
};

use super::{check, check_code, integrity::Label, local::Local, sid::Sid, token::Token, wide};

pub(crate) struct Descriptor(Local);

impl Descriptor {
    pub(crate) fn private() -> io::Result<Self> {
        let own = Token::current()?.user()?;
        Self::parse(&format!("O:{own}{}", rights(&[&own], &[])))
    }

    /// Private but for `readers`. An elevated process's is closed to its account's other processes.
    pub(crate) fn for_pipe(readers: &[&Sid]) -> io::Result<Self> {
        let token = Token::current()?;
        let own = token.user()?;
        let label = if token.is_elevated() { Label::Closed.text(false) } else { String::new() };
        Self::parse(&format!("O:{own}{}{label}", rights(&[&own], readers)))
    }

    /// The system and administrators are writers too. Nothing is inherited from above, and all of
    /// this is by what lies below.
    ///
    /// The administrators are the owner. Left to itself, Windows takes the creator's default owner,
    /// which under Git Bash or Cygwin is the one user.
    pub(crate) fn for_accounts(writers: &[&Sid], readers: &[&Sid]) -> io::Result<Self> {
        Self::parse(&format!("O:BA{}", rights(writers, readers)))
    }

    pub(super) fn parse(text: &str) -> io::Result<Self> {
        let (text, mut parsed) = (wide(text), Local(null_mut()));
        // SAFETY: the text ends with NUL, and `parsed` takes over what is allocated.
        check(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                text.as_ptr(),
                SDDL_REVISION_1,
                &raw mut parsed.0,
                null_mut(),
            )
        })?;
        Ok(Self(parsed))
    }

    /// The directory is never open to others, even for a moment.
    pub(crate) fn create_directory(&self, path: &Path) -> io::Result<()> {
        let (path, security) = (wide(path), self.attributes());
        // SAFETY: the path ends with NUL, and the descriptor outlives the call.
        check(unsafe { CreateDirectoryW(path.as_ptr(), &raw const security) })
    }

    /// Replaces the rights to `path`, and those that its contents inherit.
    pub(crate) fn apply_to(&self, path: &Path) -> io::Result<()> {
        let (path, mut list, mut present, mut defaulted) = (wide(path), null_mut(), 0, 0);
        // SAFETY: the descriptor is valid, and the three results are there to be written.
        check(unsafe {
            GetSecurityDescriptorDacl(self.0.0, &raw mut present, &raw mut list, &raw mut defaulted)
        })?;
        let part = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
        // SAFETY: `list` lies in the descriptor, and the parts that `part` leaves out may be null.
        check_code(unsafe {
            SetNamedSecurityInfoW(
                path.as_ptr(),
                SE_FILE_OBJECT,
                part,
                null_mut(),
                null_mut(),
                list,
                ptr::null(),
            )
        })
    }

    pub(super) fn raw(&self) -> PSECURITY_DESCRIPTOR {
        self.0.0
    }

    pub(super) fn attributes(&self) -> SECURITY_ATTRIBUTES {
        let mut attributes =
            SECURITY_ATTRIBUTES { lpSecurityDescriptor: self.0.0, ..Default::default() };
        attributes.nLength = super::size(&attributes);
        attributes
    }
}

/// In the security descriptor definition language.
fn rights(writers: &[&Sid], readers: &[&Sid]) -> String {
    let mut text = String::from("D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)");
    text.extend(writers.iter().map(|sid| format!("(A;OICI;FA;;;{sid})")));
    text.extend(readers.iter().map(|sid| format!("(A;OICI;FRFX;;;{sid})")));
    text
}

pub(crate) fn set_owner(path: &Path, owner: &Sid) -> io::Result<()> {
    let path = wide(path);
    let owner = owner.parse()?;
    // SAFETY: the path ends with NUL, the SID is valid, and the other parts may be null.
    check_code(unsafe {
        SetNamedSecurityInfoW(
            path.as_ptr(),
            SE_FILE_OBJECT,
            OWNER_SECURITY_INFORMATION,
            owner.0,
            null_mut(),
            ptr::null(),
            ptr::null(),
        )
    })
}

/// Of a file, a directory or a pipe.
pub(crate) fn owner(file: &impl AsRawHandle) -> io::Result<Sid> {
    let (mut owner, mut whole) = (null_mut(), Local(null_mut()));
    let (file, part) = (file.as_raw_handle(), OWNER_SECURITY_INFORMATION);
    // SAFETY: the handle is open. `owner` points into `whole`, which takes over what is allocated.
    unsafe {
        check_code(GetSecurityInfo(
            file,
            SE_FILE_OBJECT,
            part,
            &raw mut owner,
            null_mut(),
            null_mut(),
            null_mut(),
            &raw mut whole.0,
        ))?;
        Sid::copy(owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installations_folders_belong_to_all_administrators() {
        let rights = Descriptor::for_accounts(&[&Sid::services()], &[]).unwrap();
        let mut owner = null_mut();
        let mut is_defaulted = 0;
        // SAFETY: the descriptor is valid, and `owner` points into it.
        let owner = unsafe {
            GetSecurityDescriptorOwner(rights.0.0, &raw mut owner, &raw mut is_defaulted);
            Sid::copy(owner)
        };
        assert_eq!(owner.unwrap(), Sid::administrators());
    }
}
