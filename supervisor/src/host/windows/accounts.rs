//! The rights of a service's account. An `account` is a name or a SID.

use std::io;

use crate::win32::{
    group,
    logon::Policy,
    sid::Sid,
    token::{self, Token},
};

/// As in `S-1-5-20`. This may wait on a domain controller.
pub fn sid_of(account: &str) -> io::Result<String> {
    Sid::by_name(account).map(|sid| sid.to_string())
}

/// Every service has this right, with which a command of any job could make itself the system.
pub fn give_up_impersonation() -> io::Result<()> {
    token::remove_impersonation()
}

/// Grants "Log on as a service", or takes it back. That takes an administrator.
pub fn set_service_logon(account: &str, is_granted: bool) -> io::Result<()> {
    Policy::open()?.set_service_logon(&Sid::by_name(account)?, is_granted)
}

/// Whether `account` itself was granted "Log on as a service". Only an administrator may ask.
pub fn has_service_logon(account: &str) -> io::Result<bool> {
    Policy::open()?.has_service_logon(&Sid::by_name(account)?)
}

/// Whether this process has the right "Shut down the system".
pub fn may_shut_down() -> io::Result<bool> {
    Token::current()?.may_shut_down()
}

/// Adds `account` to Performance Monitor Users, or removes it, from its next logon. Returns whether
/// that changed anything.
pub fn set_counter_access(account: &str, is_granted: bool) -> io::Result<bool> {
    group::set_member(&Sid::by_name("S-1-5-32-558")?, &Sid::by_name(account)?, is_granted)
}
