//! The machine's own groups of accounts.

use std::{io, ptr};

use windows_sys::Win32::{
    Foundation::{ERROR_MEMBER_IN_ALIAS, ERROR_MEMBER_NOT_IN_ALIAS},
    NetworkManagement::NetManagement::{
        LOCALGROUP_MEMBERS_INFO_0, NetLocalGroupAddMembers, NetLocalGroupDelMembers,
    },
};

use super::sid::Sid;

/// Returns whether that changed anything.
pub(crate) fn set_member(group: &Sid, account: &Sid, is_member: bool) -> io::Result<bool> {
    // Its name is in the machine's language.
    let (name, account) = (super::wide(group.name()?.1), account.parse()?);
    let member = LOCALGROUP_MEMBERS_INFO_0 { lgrmi0_sid: account.0 };
    let call = if is_member { NetLocalGroupAddMembers } else { NetLocalGroupDelMembers };
    // SAFETY: no server means this machine, and the name and the one member outlive the call.
    match unsafe { call(ptr::null(), name.as_ptr(), 0, (&raw const member).cast(), 1) } {
        ERROR_MEMBER_IN_ALIAS | ERROR_MEMBER_NOT_IN_ALIAS => Ok(false),
        code => super::check_code(code).map(|()| true),
    }
}
