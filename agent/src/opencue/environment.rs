//! The variables that a frame expects from RQD.

use std::collections::BTreeMap;

use crate::frames::Launch;

pub(crate) const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Lowest precedence first: RQD's own, those passed from the host, the request's. The request's
/// `PATH` is appended rather than put in place. `HOME` and `USER` come from the account.
pub(super) fn build(
    launch: &Launch,
    from_host: impl Iterator<Item = (String, String)>,
    mut requested: BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let log_name = launch.log_path.file_name().unwrap_or_default().to_string_lossy();
    let own = [
        ("PATH", DEFAULT_PATH),
        ("TERM", "unknown"),
        ("CUE3", "True"),
        ("SP_NOMYCSHRC", "1"),
        ("mcp", "1"),
        ("maxframetime", "0"),
        ("minspace", "200"),
        ("show", &launch.show),
        ("shot", &launch.shot),
        ("jobid", &launch.job_name),
        ("jobhost", &launch.host_name),
        ("frame", &launch.frame_name),
        ("zframe", &launch.frame_name),
        ("logfile", &log_name),
    ];
    let mut env: BTreeMap<_, _> = own.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
    env.extend(from_host);
    // An empty part of a PATH would mean the working directory.
    let more_path = requested.remove("PATH").filter(|path| !path.is_empty());
    if let (Some(path), Some(more)) = (env.get_mut("PATH"), more_path) {
        *path = format!("{path}:{more}");
    }
    env.extend(requested);
    env
}
