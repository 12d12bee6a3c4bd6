//! This process's desktop, which even a service has.

use std::{iter, ptr, time::Duration};

use windows_sys::Win32::{
    System::{
        StationsAndDesktops::{
            GetProcessWindowStation, GetUserObjectInformationW, UOI_FLAGS, USEROBJECTFLAGS,
        },
        SystemInformation::GetTickCount,
    },
    UI::{
        Input::KeyboardAndMouse::{GetLastInputInfo, LASTINPUTINFO},
        WindowsAndMessaging::{
            CreateMenu, DestroyMenu, HWND_BROADCAST, SMTO_ABORTIFHUNG, SendMessageTimeoutW,
            WM_SETTINGCHANGE, WSF_VISIBLE,
        },
    },
};

use super::{check, size, wide};

/// The time since the last input in this session. `None` on a desktop that nobody can see.
pub(crate) fn idle_time() -> Option<Duration> {
    if !is_visible() {
        return None;
    }
    let mut input = LASTINPUTINFO::default();
    input.cbSize = size(&input);
    // SAFETY: `input` is there to be written, and gives its own length.
    check(unsafe { GetLastInputInfo(&raw mut input) }).ok()?;
    // SAFETY: the call takes no arguments, and cannot fail.
    let now = unsafe { GetTickCount() };
    Some(Duration::from_millis(now.wrapping_sub(input.dwTime).into()))
}

fn is_visible() -> bool {
    let mut flags = USEROBJECTFLAGS::default();
    let length = size(&flags);
    // SAFETY: the station's handle is the process's own, and `flags` has room for `length` bytes.
    unsafe {
        let station = GetProcessWindowStation();
        let into = (&raw mut flags).cast();
        GetUserObjectInformationW(station, UOI_FLAGS, into, length, ptr::null_mut());
    }
    flags.dwFlags & WSF_VISIBLE.cast_unsigned() != 0
}

/// Whether the desktop's heap has room for a few more programs to start. Windows does not say how
/// much of it is used, so this tries to fill some with empty menus.
pub fn has_room() -> bool {
    /// Over a hundred bytes each.
    const MENUS: usize = 256;
    // SAFETY: the call takes no arguments.
    let create = || Some(unsafe { CreateMenu() }).filter(|menu| !menu.is_null());
    let menus: Vec<_> = iter::from_fn(create).take(MENUS).collect();
    for menu in &menus {
        // SAFETY: each was created above, and is destroyed once.
        unsafe { DestroyMenu(*menu) };
    }
    menus.len() == MENUS
}

/// Has this desktop's Explorer read the machine's variables again, for the prompts that it opens.
pub fn announce_new_environment() {
    const TIMEOUT_MILLIS: u32 = 1000;
    let area = wide("Environment");
    // SAFETY: the text ends with NUL and outlives the call, and the result is optional.
    unsafe {
        SendMessageTimeoutW(
            HWND_BROADCAST,
            WM_SETTINGCHANGE,
            0,
            area.as_ptr() as isize,
            SMTO_ABORTIFHUNG,
            TIMEOUT_MILLIS,
            ptr::null_mut(),
        )
    };
}
