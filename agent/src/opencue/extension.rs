//! Keys that framewarden adds to OpenCue's `attributes` maps. Cuebot neither sets nor reads them.

/// On a `RunFrame`: `enforce`, to hold this frame to its limit whatever `--hard-limit` says.
pub(crate) const HARD_LIMIT: &str = "framewarden.hard_limit";
pub(crate) const ENFORCE: &str = "enforce";
/// On a `RunFrame`: the working directory, in place of the scratch directory.
pub(crate) const DIRECTORY: &str = "framewarden.directory";

/// On a `RenderHost`. Cuebot assumes one port for the whole farm; the stub does not.
pub(crate) const PORT: &str = "framewarden.port";
pub(crate) const CONTAINMENT: &str = "framewarden.containment";

/// On a `RunningFrameInfo`.
pub(crate) const ATTEMPT: &str = "framewarden.attempt";
pub(crate) const CAUSE: &str = "framewarden.cause";
pub(crate) const DECIDED_BY: &str = "framewarden.decided_by";
pub(crate) const EVIDENCE: &str = "framewarden.evidence";
pub(crate) const RAW_EXIT: &str = "framewarden.raw_exit";
pub(crate) const RUN_SECONDS: &str = "framewarden.run_seconds";
pub(crate) const LOG_ERROR: &str = "framewarden.log_error";
