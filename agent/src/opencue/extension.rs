//! Keys that framewarden adds to OpenCue's `attributes` maps. Cuebot neither sets nor reads them.

/// On a `RenderHost`. Cuebot assumes one port for the whole farm; the stub does not.
pub(crate) const PORT: &str = "framewarden.port";
pub(super) const FENCE: &str = "framewarden.fence";
/// Why `nimby_locked` is set.
pub(super) const HOLD: &str = "framewarden.hold";

/// On a `RunningFrameInfo`.
pub(super) const LAUNCH_FAILURE: &str = "framewarden.launch_failure";
pub(super) const CAUSE: &str = "framewarden.cause";
pub(super) const DECIDED_BY: &str = "framewarden.decided_by";
pub(super) const EVIDENCE: &str = "framewarden.evidence";
pub(super) const RAW_EXIT: &str = "framewarden.raw_exit";
pub(super) const LOG_ERROR: &str = "framewarden.log_error";
