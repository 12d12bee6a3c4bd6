//! Keeping the machine from sleeping, and hearing when it does.

use std::{ffi::c_void, io, mem, os::windows::io::AsRawHandle, ptr, sync::OnceLock};

use windows_sys::Win32::{
    System::{
        Power::{
            CallNtPowerInformation, DEVICE_NOTIFY_SUBSCRIBE_PARAMETERS, PowerCreateRequest,
            PowerRequestSystemRequired, PowerSetRequest, RegisterSuspendResumeNotification,
            SYSTEM_POWER_CAPABILITIES, SystemPowerCapabilities,
        },
        SystemServices::POWER_REQUEST_CONTEXT_VERSION,
        Threading::{POWER_REQUEST_CONTEXT_SIMPLE_STRING, REASON_CONTEXT, REASON_CONTEXT_0},
    },
    UI::WindowsAndMessaging::{
        DEVICE_NOTIFY_CALLBACK, PBT_APMRESUMEAUTOMATIC, PBT_APMRESUMESUSPEND, PBT_APMSUSPEND,
    },
};

/// What is happening to the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// It begins in about two seconds, or once every listener has returned.
    Beginning,
    /// It is over.
    Ended,
}

/// Has `listener` called on a thread of Windows', for as long as this process lives. Only the first
/// listener counts. Modern Standby tells only those who have asked in this way, and no service.
pub fn listen_for_sleep(listener: fn(Sleep)) -> io::Result<()> {
    static LISTENER: OnceLock<fn(Sleep)> = OnceLock::new();
    extern "system" fn hear(_context: *const c_void, event: u32, _setting: *const c_void) -> u32 {
        match (event, LISTENER.get()) {
            (PBT_APMSUSPEND, Some(tell)) => tell(Sleep::Beginning),
            (PBT_APMRESUMEAUTOMATIC | PBT_APMRESUMESUSPEND, Some(tell)) => tell(Sleep::Ended),
            _ => {}
        }
        0
    }
    if LISTENER.set(listener).is_err() {
        return Ok(());
    }
    let recipient =
        DEVICE_NOTIFY_SUBSCRIBE_PARAMETERS { Callback: Some(hear), Context: ptr::null_mut() };
    let recipient = Box::into_raw(Box::new(recipient)).cast();
    // SAFETY: the recipient is never freed, and `hear` may run on any thread.
    let registration =
        unsafe { RegisterSuspendResumeNotification(recipient, DEVICE_NOTIFY_CALLBACK) };
    super::check((registration != 0).into())
}

/// Whether the machine's sleep is the kind that only slows services down.
pub fn has_modern_standby() -> bool {
    let mut found = SYSTEM_POWER_CAPABILITIES::default();
    let (length, into) = (super::size(&found), (&raw mut found).cast());
    // SAFETY: the class takes no input, and the length is that of `found`. A failure leaves it zero.
    unsafe { CallNtPowerInformation(SystemPowerCapabilities, ptr::null(), 0, into, length) };
    found.AoAc
}

/// Stops the idle timer until this process ends. `powercfg /requests` shows the `reason`.
pub(crate) fn stay_awake(reason: &str) -> io::Result<()> {
    let mut reason = super::wide(reason);
    let context = REASON_CONTEXT {
        Version: POWER_REQUEST_CONTEXT_VERSION,
        Flags: POWER_REQUEST_CONTEXT_SIMPLE_STRING,
        Reason: REASON_CONTEXT_0 { SimpleReasonString: reason.as_mut_ptr() },
    };
    // SAFETY: the reason ends with NUL and outlives the call, and the handle is new.
    let request = unsafe { super::own(PowerCreateRequest(&raw const context)) }?;
    // SAFETY: the handle is open.
    super::check(unsafe { PowerSetRequest(request.as_raw_handle(), PowerRequestSystemRequired) })?;
    // The request lasts for as long as its handle is open.
    mem::forget(request);
    Ok(())
}
