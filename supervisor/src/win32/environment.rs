//! The variables that the machine gives every account.

use std::{io, ptr};

use windows_sys::Win32::System::Environment::{CreateEnvironmentBlock, DestroyEnvironmentBlock};

/// As `NAME=value`, and as they are set now. No account can change them but an administrator.
pub fn machine_variables() -> io::Result<Vec<String>> {
    let mut block = ptr::null_mut();
    // SAFETY: no token means no account, and `block` is there to be written.
    super::check(unsafe { CreateEnvironmentBlock(&raw mut block, ptr::null_mut(), 0) })?;
    let (mut next, mut entries) = (block.cast::<u16>().cast_const(), Vec::new());
    // SAFETY: the block is strings that end with NUL, up to an empty one. It is freed once read.
    unsafe {
        while *next != 0 {
            entries.push(super::narrow_at(next));
            next = next.add((0..).take_while(|at| *next.add(*at) != 0).count() + 1);
        }
        DestroyEnvironmentBlock(block);
    }
    Ok(entries)
}
