//! What a Windows service needs of its host.

mod accounts;
mod folders;
mod gpu_memory;
mod load;
mod query_pipe;
mod shares;

pub use accounts::{
    give_up_impersonation, has_service_logon, may_shut_down, set_counter_access, set_service_logon,
    sid_of,
};
pub use folders::{Access, check_owner, give_to_administrators, is_owned_by, reserve_directory};
pub use gpu_memory::gpu_memory_by_process;
pub use load::LoadAverage;
pub use query_pipe::{Answer, Audience, QueryPipe};
pub use shares::{Share, ShareLogon};

pub use crate::win32::{
    console::keep_standard_handles_from_children,
    desktop::{announce_new_environment, has_room as desktop_has_room},
    environment::machine_variables,
    event_log::report_event,
    integrity::{Label, LoweredThread, close_own_process, is_elevated},
    logon::try_service_logon,
    power::{Sleep, has_modern_standby, listen_for_sleep},
    retry_while_in_use,
    system::{remove_at_boot, uptime},
};
